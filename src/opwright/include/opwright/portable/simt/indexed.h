// gather, scatter_add, cumsum and top_k on a GPU.
#ifndef OPWRIGHT_PORTABLE_SIMT_INDEXED_H_
#define OPWRIGHT_PORTABLE_SIMT_INDEXED_H_

#include <opwright/portable/simt/thread.h>

namespace ow::detail {

// Raising an error would mean waiting for the GPU on every call. So a bad index prints and traps,
// which fails a later call, as it does in the frameworks' own kernels.
template <bool kScatter, class T, class S, class I>
__global__ void IndexedKernel(OW_DETAIL_PARAMETER Space<3> space) {
  const int64_t stride = int64_t(gridDim.x) * kBlock;
  for (int64_t i = int64_t(blockIdx.x) * kBlock + threadIdx.x; i < space.rows * space.length;
       i += stride) {
    const int64_t row = Quotient(i, space.length), column = i - row * space.length;
    const RowStart<3> start(space, row);
    const int64_t index = *start.Address<const I>(2, column);
    OW_CHECK(0 <= index && index < space.extent, kScatter ? "ow::scatter_add" : "ow::gather",
             ": the index ", index, " is out of range for an axis of size ", space.extent);
    T* const to = start.Address<T>(0, column);
    const S* const from = start.Address<const S>(1, column);
    if constexpr (!kScatter) {
      *to = from[index * space.step];
    } else if constexpr (std::is_same_v<T, int64_t>) {
      atomicAdd(reinterpret_cast<unsigned long long*>(to + index * space.step),
                static_cast<unsigned long long>(T(*from)));
    } else {
      atomicAdd(to + index * space.step, T(*from));
    }
  }
}

template <bool kScatter, class T, class S, class I>
void LaunchIndexed(Context& ctx, const OwProgram& program) {
  const Space<3> space(program);
  const auto kernel = IndexedKernel<kScatter, T, S, I>;
  OW_DETAIL_LAUNCH(kernel, Blocks(CeilDivide(space.rows * space.length, kBlock)), kBlock,
                   ctx.stream(), space);
}

template <class T, class I>
void Gather(Context& ctx, const OwProgram& program) {
  LaunchIndexed<false, T, T, I>(ctx, program);
}

template <class T, class S, class I>
void ScatterAdd(Context& ctx, const OwProgram& program) {
  LaunchIndexed<true, T, S, I>(ctx, program);
}

// A block takes a row, one element for each thread at a time.
template <class T, class S>
__global__ void CumsumKernel(OW_DETAIL_PARAMETER Space<2> space) {
  using W = Wide<S>;
  __shared__ W sums[kBlock];
  const int thread = int(threadIdx.x), threads = int(blockDim.x);
  for (int64_t row = blockIdx.x; row < space.rows; row += gridDim.x) {
    const RowStart<2> start(space, row);
    W before = 0;
    for (int64_t column = thread; column - thread < space.length; column += threads) {
      W sum = column < space.length ? W(*start.Address<const S>(1, column)) : 0;
      for (int distance = 1; distance <= threads; distance *= 2) {
        __syncthreads();
        sums[thread] = sum;
        __syncthreads();
        if (thread >= distance) sum = Scalar<OW_ADD>(sums[thread - distance], sum);
      }
      if (column < space.length)
        *start.Address<T>(0, column) = T(Loaded<T>(Scalar<OW_ADD>(before, sum)));
      before = Scalar<OW_ADD>(before, sums[threads - 1]);
    }
  }
}

template <class T, class S>
void Cumsum(Context& ctx, const OwProgram& program) {
  const Space<2> space(program);
  const auto kernel = CumsumKernel<T, S>;
  OW_DETAIL_LAUNCH(kernel, Blocks(space.rows), PowerOfTwo(space.length, kBlock), ctx.stream(),
                   space);
}

struct Ranked {
  int64_t key, place;
  OW_FN bool operator<(const Ranked& other) const {
    return key != other.key ? key < other.key : place < other.place;
  }
};

// A block takes a row. For a small k it looks for the next entry k times. Otherwise it sorts the
// row in its own part of `work`, which has a power of two of entries, with a bitonic network.
template <class T, class I>
__global__ void TopKKernel(OW_DETAIL_PARAMETER Space<3> space, bool largest, Ranked* work,
                           int64_t padded) {
  const int thread = int(threadIdx.x), threads = int(blockDim.x);
  for (int64_t row = blockIdx.x; row < space.rows; row += gridDim.x) {
    const RowStart<3> start(space, row);
    const auto entry = [&](int64_t i) {
      return Ranked{
          i < space.length ? SortKey(Wide<T>(*start.Address<const T>(2, i)), largest) : INT64_MAX,
          i};
    };
    const auto write = [&](int64_t rank, int64_t place) {
      *start.Address<T>(0, rank) = *start.Address<const T>(2, place);
      *start.Address<I>(1, rank) = I(place);
    };
    if (!work) {
      Ranked last{INT64_MIN, -1};
      for (int64_t rank = 0; rank < space.extent; ++rank) {
        Ranked best{INT64_MAX, INT64_MAX};
        for (int64_t i = thread; i < space.length; i += threads) {
          const Ranked one = entry(i);
          if (last < one && one < best) best = one;
        }
        last.key = FoldGroup<OW_MINIMUM>(best.key, threads);
        last.place =
            FoldGroup<OW_MINIMUM, int64_t>(best.key == last.key ? best.place : INT64_MAX, threads);
        if (thread == 0) write(rank, last.place);
      }
      continue;
    }
    Ranked* const all = work + blockIdx.x * padded;
    for (int64_t i = thread; i < padded; i += threads) all[i] = entry(i);
    for (int64_t run = 2; run <= padded; run *= 2) {
      for (int64_t distance = run / 2; distance > 0; distance /= 2) {
        __syncthreads();
        for (int64_t pair = thread; pair < padded / 2; pair += threads) {
          const int64_t low = 2 * pair - (pair & (distance - 1));
          const Ranked a = all[low], b = all[low + distance];
          if ((b < a) == !(low & run)) all[low] = b, all[low + distance] = a;
        }
      }
    }
    __syncthreads();
    for (int64_t rank = thread; rank < space.extent; rank += threads) write(rank, all[rank].place);
    __syncthreads();
  }
}

template <class T, class I>
void TopK(Context& ctx, const OwProgram& program) {
  const Space<3> space(program);
  int64_t padded = 1;
  while (padded < space.length) padded *= 2;
  const bool sorts = space.extent > 32;
  const int64_t most = sorts ? CeilDivide(1 << 24, padded) : space.rows;  // 256 MB of work
  const unsigned blocks = Blocks(space.rows < most ? space.rows : most);
  const int threads = PowerOfTwo(space.length / 2 < kWarp ? kWarp : space.length / 2, kBlock);
  Ranked* const work = sorts ? ctx.scratch<Ranked>(blocks * padded) : nullptr;
  const auto kernel = TopKKernel<T, I>;
  OW_DETAIL_LAUNCH(kernel, blocks, threads, ctx.stream(), space, program.kind == OW_LARGEST, work,
                   padded);
}

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_SIMT_INDEXED_H_
