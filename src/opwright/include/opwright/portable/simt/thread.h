// What one GPU thread has: a few lanes of each value, its row's addresses, and its group's
// reductions. CUDA and HIP share all of it.
#ifndef OPWRIGHT_PORTABLE_SIMT_THREAD_H_
#define OPWRIGHT_PORTABLE_SIMT_THREAD_H_

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#endif

#include <opwright/portable/plan.h>
#include <opwright/portable/scalar.h>

// Kernels stride over the grid to reach the work beyond this many blocks.
#ifndef OW_DETAIL_MOST_BLOCKS
#define OW_DETAIL_MOST_BLOCKS (1 << 20)
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
#define OW_DETAIL_PARAMETER const __grid_constant__  // or indexing it would copy it to local memory
#else
#define OW_DETAIL_PARAMETER const
#endif

// Unrolling the loops around a functor would only multiply its code.
#if OW_DEVICE_CODE
#define OW_DETAIL_NO_UNROLL _Pragma("unroll 1")
#else
#define OW_DETAIL_NO_UNROLL
#endif

namespace ow::detail {

inline constexpr int kWarp = 32;  // half of an AMD wavefront, within which shuffles work alike
inline constexpr int kBlock = 256;
inline constexpr int kMultiprocessors = 132;  // of a large GPU, which launches are sized to fill

template <class T, int kLanes>
struct alignas(sizeof(T) * kLanes < 16 ? sizeof(T) * kLanes : 16) Lanes {
  T lane[kLanes];
};

template <class R, int kItsLanes>
struct Simt {
  using Real = R;
  static constexpr int kLanes = kItsLanes;
  template <class T>
  using Raw = Lanes<T, kLanes>;

  template <class T>
  static OW_FN Raw<T> Constant(T number) {
    Raw<T> all;
    OW_UNROLL
    for (int i = 0; i < kLanes; ++i) all.lane[i] = number;
    return all;
  }

  // It converts between a dtype and its values too.
  template <class To, class From>
  static OW_FN Raw<To> Cast(const Raw<From>& a) {
    Raw<To> all;
    OW_UNROLL
    for (int i = 0; i < kLanes; ++i) all.lane[i] = To(a.lane[i]);
    return all;
  }

  template <class To, class From>
  static OW_FN Raw<To> BitCast(const Raw<From>& a) {
    return detail::BitCast<Raw<To>>(a);
  }

  template <class T>
  static OW_FN Raw<T> Fma(const Raw<T>& a, const Raw<T>& b, const Raw<T>& c) {
    Raw<T> all;
    OW_UNROLL
    for (int i = 0; i < kLanes; ++i)
      all.lane[i] = Scalar<OW_FMA, T>(a.lane[i], b.lane[i], c.lane[i]);
    return all;
  }

  static OW_FN void Require(const Raw<bool>& condition, const Requirement& requirement) {
    bool holds = true;
    OW_UNROLL
    for (int i = 0; i < kLanes; ++i) holds &= condition.lane[i];
    if (!holds) requirement.Fail();
  }

  template <int kCode, class T>
  static OW_FN Raw<T> Apply(const Raw<bool>& condition, const Raw<T>& a, const Raw<T>& b) {
    Raw<T> all;
    OW_UNROLL
    for (int i = 0; i < kLanes; ++i) all.lane[i] = condition.lane[i] ? a.lane[i] : b.lane[i];
    return all;
  }

  template <int kCode, class T, class... Rest, std::enable_if_t<kCode != OW_WHERE, int> = 0>
  static OW_FN auto Apply(const Raw<T>& a, const Rest&... b) {
    Raw<decltype(Scalar<kCode, T>(a.lane[0], b.lane[0]...))> all;
    OW_UNROLL
    for (int i = 0; i < kLanes; ++i) all.lane[i] = Scalar<kCode, T>(a.lane[i], b.lane[i]...);
    return all;
  }
};

// The shape and operands of a program, small enough to be a kernel's parameter.
template <int kOperands>
struct Space {
  __attribute__((noinline)) explicit Space(const OwProgram& p)
      : ndim(p.ndim), rows(1), length(p.shape[p.ndim - 1]), extent(p.extent), step(p.step) {
    for (int axis = 0; axis < ndim - 1; ++axis) {
      shape[axis] = p.shape[axis];
      rows *= shape[axis];
    }
    for (int i = 0; i < kOperands; ++i) {
      data[i] = p.operands[i].data;
      steps[i] = p.operands[i].strides[ndim - 1];
      strides[0][i] = 0;
      for (int axis = 0; axis < ndim - 1; ++axis) strides[axis][i] = p.operands[i].strides[axis];
    }
  }

  int ndim;
  int64_t rows;
  int64_t length;
  int64_t extent;
  int64_t step;
  void* data[kOperands];
  int64_t steps[kOperands];  // along a row
  int64_t shape[OW_MAX_RANK - 1];
  int64_t strides[OW_MAX_RANK - 1][kOperands];
};

// A 64-bit division costs a GPU several times a 32-bit one, so it is used only where it is needed.
OW_FN int64_t Quotient(int64_t a, int64_t b) {
  return (a | b) >> 32 ? a / b : int64_t(uint32_t(a) / uint32_t(b));
}

// Where one row of each operand starts.
template <int kOperands>
struct RowStart {
  OW_FN RowStart(const Space<kOperands>& of, int64_t row) : space(of) {
    OW_UNROLL
    for (int i = 0; i < kOperands; ++i) offsets[i] = 0;
    OW_DETAIL_NO_UNROLL
    for (int axis = space.ndim - 2; axis > 0; --axis) {
      const int64_t outer = Quotient(row, space.shape[axis]);
      OW_UNROLL
      for (int i = 0; i < kOperands; ++i)
        offsets[i] += (row - outer * space.shape[axis]) * space.strides[axis][i];
      row = outer;
    }
    OW_UNROLL
    for (int i = 0; i < kOperands; ++i) offsets[i] += row * space.strides[0][i];
  }

  template <class T>
  OW_FN T* Address(int operand, int64_t column) const {
    return static_cast<T*>(space.data[operand]) + offsets[operand] + column * space.steps[operand];
  }

  const Space<kOperands>& space;
  int64_t offsets[kOperands];
};

// Folds the values of each `threads` neighbours within a warp, a power of two.
template <int kFold, class T>
OW_FN T FoldLanes(T value, [[maybe_unused]] int threads) {
#if OW_DEVICE_CODE
  [[maybe_unused]] const unsigned own_group = ~0u >> (kWarp - threads)
                                                         << (threadIdx.x % kWarp & -threads);
  OW_DETAIL_NO_UNROLL
  for (int distance = threads / 2; distance > 0; distance /= 2) {
#ifdef __HIP__
    value = Scalar<kFold>(value, __shfl_xor(value, distance));
#else
    value = Scalar<kFold>(value, __shfl_xor_sync(own_group, value, distance));
#endif
  }
#endif
  return value;
}

// Folds the values of each `threads` neighbours, a power of two. Each gets its own group's
// result. If a group is more than a warp, every thread of the block must call this.
template <int kFold, class T>
OW_FN T FoldGroup(T value, [[maybe_unused]] int threads) {
#if OW_DEVICE_CODE
  value = FoldLanes<kFold>(value, threads < kWarp ? threads : kWarp);
  if (threads <= kWarp) return value;
  __shared__ T of_warp[1024 / kWarp];
  const int warp = int(threadIdx.x / kWarp);
  const int warps = threads / kWarp;
  if (threadIdx.x % kWarp == 0) of_warp[warp] = value;
  __syncthreads();
  value = of_warp[(warp & -warps) + (int(threadIdx.x) & (warps - 1))];
  __syncthreads();  // the next call writes there again
  value = FoldLanes<kFold>(value, warps);
#endif
  return value;
}

inline int64_t CeilDivide(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The least power of two that reaches `wanted`, up to `most`.
inline int PowerOfTwo(int64_t wanted, int most) {
  int power = 1;
  while (power < wanted && power < most) power *= 2;
  return power;
}

inline unsigned Blocks(int64_t wanted) {
  return unsigned(wanted < OW_DETAIL_MOST_BLOCKS ? wanted : OW_DETAIL_MOST_BLOCKS);
}

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_SIMT_THREAD_H_
