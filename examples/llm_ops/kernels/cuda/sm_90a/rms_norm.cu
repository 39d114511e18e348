// With a block for each row, a few long rows leave most of a GPU idle. On Hopper the blocks of a
// cluster can read each other's shared memory, so several can share a row. For sm_90a this kernel
// takes the place of the portable one.
#include <cooperative_groups.h>
#include <opwright/portable.h>

#include "cuda/block.cuh"
#include "rms_norm_row.h"

constexpr int kCluster = 4;  // blocks for each row

template <class T>
__global__ void __cluster_dims__(kCluster, 1, 1)
    RmsNormClusters(int64_t d, const T* x, const T* weight, ow::Compute<T> eps, T* out) {
  using F = ow::Compute<T>;
  __shared__ F block_sum;
  const auto cluster = cooperative_groups::this_cluster();
  const int64_t row = blockIdx.x / kCluster;
  const int64_t first = cluster.block_rank() * kThreads + threadIdx.x, step = kCluster * kThreads;
  x += row * d;
  out += row * d;

  F sum = 0;
  for (int64_t i = first; i < d; i += step) sum += F(x[i]) * F(x[i]);
  sum = BlockSum(sum);
  if (threadIdx.x == 0) block_sum = sum;
  cluster.sync();
  F total = 0;
  for (int rank = 0; rank < kCluster; ++rank) total += *cluster.map_shared_rank(&block_sum, rank);
  cluster.sync();  // no block may exit while another is reading its memory

  const F scale = rsqrt(total / F(d) + eps);
  for (int64_t i = first; i < d; i += step) out[i] = T(F(x[i]) * scale * F(weight[i]));
}

template <class T>
void RmsNorm(ow::Context& ctx, ow::In<T> x, ow::In<T> weight, double eps, ow::Out<T> out) {
  if (x.size() == 0) return;
  const int64_t d = x.shape(-1), rows = x.size() / d;
  if (rows <= 32 && d >= 4096) {  // at most 128 blocks: about one for each multiprocessor
    RmsNormClusters<T><<<unsigned(rows * kCluster), kThreads, 0, ctx.stream()>>>(
        d, x.data(), weight.data(), eps, out.data());
  } else {
    ow::rows(ctx, RmsNormRow{}, out, x, weight, eps);
  }
}

OW_KERNEL(rms_norm, RmsNorm);
