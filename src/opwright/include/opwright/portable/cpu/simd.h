// The CPU's values: one vector of each type, all with the lanes that the floating type has room
// for.
#ifndef OPWRIGHT_PORTABLE_CPU_SIMD_H_
#define OPWRIGHT_PORTABLE_CPU_SIMD_H_

#include <opwright/portable/cpu/maths.h>
#include <opwright/portable/cpu/narrow.h>
#include <opwright/portable/scalar.h>

namespace ow::detail {

// The place of a vector in a row. Vectors that are computed together differ only in `beyond`.
struct Lanes {
  int64_t at;
  int64_t beyond = 0;
};
// That of one of which only the first `count` lanes have memory.
struct Part {
  int64_t at;
  int64_t count;
};

template <class R>
struct Simd {
  using Real = R;
  static constexpr int kLanes = kVectorBytes / sizeof(Real);
  template <class T>  // a bool is all ones or all zeros
  using Lane = std::conditional_t<std::is_same_v<T, bool>, IntegerLike<Real>, T>;
  template <class T>
  using Raw = Vector<Lane<T>, kLanes>;
  using Mask = Raw<bool>;

  template <class T>
  static OW_FN Raw<T> Constant(T number) {
    return Splat<Raw<T>>(std::is_same_v<T, bool> ? -Lane<T>(number) : Lane<T>(number));
  }

  template <class To, class From>
  static OW_FN Raw<To> Cast(Raw<From> a) {
    if constexpr (std::is_same_v<To, bool>) {
      return __builtin_convertvector(a != 0, Mask);
    } else if constexpr (std::is_same_v<From, bool>) {
      return __builtin_convertvector(-a, Raw<To>);
    } else {
      return __builtin_convertvector(a, Raw<To>);
    }
  }

  template <class To, class From>
  static OW_FN Raw<To> BitCast(Raw<From> a) {
    return Raw<To>(a);
  }

  template <class T>
  static OW_FN Raw<T> Fma(Raw<T> a, Raw<T> b, Raw<T> c) {
    return Reals<kLanes, T>::Fma(a, b, c);
  }

  static OW_FN void Require(Mask condition, const Requirement& requirement) {
    if (__builtin_expect(AnyLane<Lane<bool>, kLanes>(~condition), 0)) requirement.Fail();
  }

  template <int kCode, class T>
  static OW_FN Raw<T> Apply(Mask condition, Raw<T> a, Raw<T> b) {
    using Bits = Raw<IntegerLike<Lane<T>>>;
    const Bits mask = __builtin_convertvector(condition, Bits);
    if constexpr (sizeof(Bits) > kVectorBytes) {  // gcc would select one lane at a time
      return Raw<T>((mask & Bits(a)) | (~mask & Bits(b)));
    } else {
      return mask ? a : b;
    }
  }

  template <int kCode, class T>
  static OW_FN auto Apply(Raw<T> a, Raw<T> b) {
    using V = Raw<T>;
    using U = Raw<WrappingLike<Lane<T>>>;
    [[maybe_unused]] constexpr int kShifts = 8 * sizeof(T) - 1;
    // clang-format off
    if constexpr (kCode == OW_ADD) return V(U(a) + U(b));
    else if constexpr (kCode == OW_SUBTRACT) return V(U(a) - U(b));
    else if constexpr (kCode == OW_MULTIPLY) return V(U(a) * U(b));
    else if constexpr (kCode == OW_DIVIDE) return a / b;
    else if constexpr (kCode == OW_MINIMUM) return a != a ? a : a < b ? a : b;
    else if constexpr (kCode == OW_MAXIMUM) return a != a ? a : a > b ? a : b;
    else if constexpr (kCode == OW_POW) return Transcendental<kCode, T, kLanes>(a, b);
    else if constexpr (kCode == OW_AND) return a & b;
    else if constexpr (kCode == OW_OR) return a | b;
    else if constexpr (kCode == OW_XOR) return a ^ b;
    else if constexpr (kCode == OW_SHIFT_LEFT) return V(U(a) << U(b & kShifts));
    else if constexpr (kCode == OW_SHIFT_RIGHT) return a >> (b & kShifts);
    else if constexpr (kCode == OW_EQUAL) return __builtin_convertvector(a == b, Mask);
    else if constexpr (kCode == OW_LESS) return __builtin_convertvector(a < b, Mask);
    else if constexpr (kCode == OW_LESS_EQUAL) return __builtin_convertvector(a <= b, Mask);
    // clang-format on
    else if constexpr (kCode == OW_RANDOM) {
      using Words = Raw<uint32_t>;
      return Raw<int32_t>(
          Threefry(__builtin_convertvector(a, Words), __builtin_convertvector(U(a) >> 32, Words),
                   __builtin_convertvector(b, Words), __builtin_convertvector(U(b) >> 32, Words)));
    } else {
      for (int i = 0; i < kLanes; ++i) a[i] = Scalar<kCode, T>(a[i], b[i]);
      return a;
    }
  }

  template <int kCode, class T>
  static OW_FN Raw<T> Apply(Raw<T> a) {
    using Bits = Raw<IntegerLike<T>>;
    // clang-format off
    if constexpr (kCode == OW_NOT) return ~a;
    else if constexpr (kCode == OW_NEGATE) return std::is_integral_v<T> ? Apply<OW_SUBTRACT, T>(Raw<T>{}, a) : -a;
    else if constexpr (kCode == OW_ABS && std::is_integral_v<T>) return a < 0 ? Apply<OW_NEGATE, T>(a) : a;
    else if constexpr (kCode == OW_ABS) return Raw<T>(Bits(a) & ~Bits(Constant<T>(T(-0.0))));
    else if constexpr (opwright::IsCostly(kCode)) return Transcendental<kCode, T, kLanes>(a);
    // clang-format on
    else if constexpr (!std::is_void_v<RoundedTo<kCode>>) {
      RoundedTo<kCode> narrow[kLanes];
      Store(narrow, a);
      return Load(narrow).raw;
    } else {  // the compiler makes one instruction of this where there is one
      T lanes[kLanes];
      StoreBytes(lanes, a);
      for (T& lane : lanes) lane = Scalar<kCode>(lane);
      return LoadBytes<Raw<T>>(lanes);
    }
  }

  template <class T>
  static OW_FN Value<Loaded<T>, Simd> Load(const T* from) {
    if constexpr (std::is_same_v<T, bool>) {
      return {{}, __builtin_convertvector(LoadBytes<Vector<int8_t, kLanes>>(from), Mask) != 0};
    } else if constexpr (std::is_arithmetic_v<T>) {
      return {{}, __builtin_convertvector(LoadBytes<Vector<T, kLanes>>(from), Raw<Loaded<T>>)};
    } else if constexpr (sizeof(T) == 2) {
      return {{}, Halves<kLanes>::Load(from)};
    } else if constexpr (Eighths<T, kLanes>::kHasVectorCode) {
      return {{}, Eighths<T, kLanes>::Load(from)};
    } else {
      float lanes[kLanes];
      ConvertEach(lanes, from, kLanes);
      return {{}, LoadBytes<Raw<float>>(lanes)};
    }
  }

  template <class T>
  static OW_FN void Store(T* to, Raw<Loaded<T>> values, bool streamed = false) {
    if constexpr (std::is_same_v<T, bool>) {
      StoreBytes(to, __builtin_convertvector(-values, Vector<int8_t, kLanes>));
    } else if constexpr (std::is_arithmetic_v<T>) {
      StoreBytes(to, __builtin_convertvector(values, Vector<T, kLanes>), streamed);
    } else if constexpr (sizeof(T) == 2) {
      Halves<kLanes>::Store(to, values, streamed);
    } else if constexpr (Eighths<T, kLanes>::kHasVectorCode) {
      Eighths<T, kLanes>::Store(to, values);
    } else {
      float lanes[kLanes];
      StoreBytes(lanes, values);
      ConvertEach(to, lanes, kLanes);
    }
  }

  // These take a place in a row. Of its `at`, only the bits in `reach` count.
  template <class T>
  static OW_FN auto LoadAt(const T* row, Lanes lanes, int64_t reach = -1) {
    return Load(row + (lanes.at & reach) + lanes.beyond);
  }
  template <class T>
  static OW_FN auto LoadAt(const T* row, Part part, int64_t reach = -1) {
    Tail<T, kLanes> tail;
    tail.Load(row + (part.at & reach), part.count);
    return Load(tail.lanes());
  }

  template <class T>
  static OW_FN void StoreAt(T* row, Lanes lanes, Raw<Loaded<T>> values, bool streamed = false,
                            int64_t reach = -1) {
    Store(row + (lanes.at & reach) + lanes.beyond, values, streamed);
  }
  template <class T>
  static OW_FN void StoreAt(T* row, Part part, Raw<Loaded<T>> values, bool = false,
                            int64_t reach = -1) {
    Tail<T, kLanes> tail;
    Store(tail.lanes(), values);
    tail.Store(row + (part.at & reach), part.count);
  }
};

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_CPU_SIMD_H_
