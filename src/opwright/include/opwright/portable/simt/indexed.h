// gather, the scatters and cumsum on a GPU.
#ifndef OPWRIGHT_PORTABLE_SIMT_INDEXED_H_
#define OPWRIGHT_PORTABLE_SIMT_INDEXED_H_

#include <opwright/portable/simt/thread.h>

namespace ow::detail {

using Sixteen = Lanes<uint32_t, 4>;  // bytes

// Other threads may write there too, which a volatile store allows.
template <class T>
OW_FN void StoreShared(T* to, const T& value) {
  if constexpr (std::is_same_v<T, Sixteen>) {
#ifdef __CUDA_ARCH__
    asm volatile("st.volatile.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(value.lane[0]),
                 "r"(value.lane[1]), "r"(value.lane[2]), "r"(value.lane[3])
                 : "memory");
#else
    *to = value;
#endif
  } else {
    *static_cast<volatile T*>(to) = value;
  }
}

// Raising an error would mean waiting for the GPU on every call. So a bad index prints and traps,
// which fails a later call, as it does in the frameworks' own kernels.
template <int kKind, class T, class S, class I>
__global__ void IndexedKernel(OW_DETAIL_PARAMETER Space<3> space, bool skips_negative) {
  const int64_t stride = int64_t(gridDim.x) * kBlock;
  for (int64_t i = int64_t(blockIdx.x) * kBlock + threadIdx.x; i < space.rows * space.length;
       i += stride) {
    const int64_t row = Quotient(i, space.length);
    const int64_t column = i - row * space.length;
    const RowStart<3> start(space, row);
    const int64_t index = *start.Address<const I>(2, column);
    T* const to = start.Address<T>(0, column);
    const S* const from = start.Address<const S>(1, column);
    if (skips_negative && index < 0) {
      if constexpr (kKind == OW_GATHER) *to = T{};
      continue;
    }
    OW_CHECK(0 <= index && index < space.extent, "the index ", index,
             " is out of range for an axis of size ", space.extent);
    if constexpr (kKind == OW_GATHER) {
      *to = from[index * space.step];
    } else if constexpr (kKind == OW_SCATTER) {
      StoreShared(to + index * space.step, T(*from));
    } else if constexpr (std::is_same_v<T, int64_t>) {
      atomicAdd(reinterpret_cast<unsigned long long*>(to + index * space.step),
                static_cast<unsigned long long>(T(*from)));
    } else {
      atomicAdd(to + index * space.step, T(*from));
    }
  }
}

template <int kKind, class T, class S, class I>
void LaunchIndexed(Context& ctx, const OwProgram& program) {
  const Space<3> space(program);
  const unsigned blocks = Blocks(CeilDivide(space.rows * space.length, kBlock));
  const bool skips_negative = program.operands[2].role == OW_ROLE_SKIPPING;
  IndexedKernel<kKind, T, S, I><<<blocks, kBlock, 0, ctx.stream()>>>(space, skips_negative);
}

// Rewrites a program whose rows each move as a whole, so that its elements have 16 bytes.
inline bool Widen(OwProgram& p) {
  const int last = p.ndim - 1;
  const int64_t count = 128 / p.operands[0].dtype.bits;
  if (p.operands[2].strides[last] != 0 || p.shape[last] % count || p.step % count) return false;
  for (const OwOperand* operand = p.operands; operand < p.operands + 2; ++operand) {
    if (operand->strides[last] != 1 || reinterpret_cast<uintptr_t>(operand->data) % 16)
      return false;
    for (int axis = 0; axis < last; ++axis) {
      if (operand->strides[axis] % count) return false;
    }
  }
  for (int axis = 0; axis < last; ++axis) {
    p.operands[0].strides[axis] /= count;
    p.operands[1].strides[axis] /= count;
  }
  p.shape[last] /= count;
  p.step /= count;
  return true;
}

template <int kKind, class Bits, class I>
void LaunchMove(Context& ctx, OwProgram program) {
  if (Widen(program)) return LaunchIndexed<kKind, Sixteen, Sixteen, I>(ctx, program);
  LaunchIndexed<kKind, Bits, Bits, I>(ctx, program);
}

template <class T, class I>
void Gather(Context& ctx, const OwProgram& program) {
  LaunchMove<OW_GATHER, BitsOf<T>, std::remove_const_t<I>>(ctx, program);
}

template <class T, class I>
void Scatter(Context& ctx, const OwProgram& program) {
  LaunchMove<OW_SCATTER, BitsOf<T>, std::remove_const_t<I>>(ctx, program);
}

inline constexpr bool kScattersIntoNarrowTypes = false;  // each atomic addition would round

template <class T, class S, class I>
void ScatterAdd(Context& ctx, const OwProgram& program) {
  LaunchIndexed<OW_SCATTER_ADD, T, S, I>(ctx, program);
}

// A block takes a row, one element for each thread at a time.
template <class T, class S>
__global__ void CumsumKernel(OW_DETAIL_PARAMETER Space<2> space) {
  using W = Wide<S>;
  __shared__ W sums[kBlock];
  const int thread = int(threadIdx.x);
  const int threads = int(blockDim.x);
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
  CumsumKernel<T, S>
      <<<Blocks(space.rows), PowerOfTwo(space.length, kBlock), 0, ctx.stream()>>>(space);
}

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_SIMT_INDEXED_H_
