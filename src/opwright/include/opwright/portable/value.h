// The opaque values that a functor computes with.
//
// A Value is computed at once, by its back end: it is a SIMD vector, a few registers of a GPU
// thread or the number of a recorded instruction. A row is an expression, which gives a Value for
// each place along it when a reduction or the final store asks.
#ifndef OPWRIGHT_PORTABLE_VALUE_H_
#define OPWRIGHT_PORTABLE_VALUE_H_

#include <opwright/context.h>
#include <opwright/floats.h>
#include <opwright/opcodes.h>

#include <type_traits>
#include <utility>

#ifdef __HIP__
#include <hip/hip_runtime.h>  // for the device's printf
#endif

namespace ow::detail {

template <class...>
inline constexpr bool kNever = false;

template <class T>
inline constexpr int kTypeOf = std::is_same_v<T, bool>                 ? OW_BOOL
                               : std::is_same_v<T, float>              ? OW_FLOAT32
                               : !std::is_integral_v<T>                ? OW_FLOAT64
                               : sizeof(T) + std::is_unsigned_v<T> > 4 ? OW_INT64
                                                                       : OW_INT32;

// clang-format off
template <int> struct TypeFor;
template <> struct TypeFor<OW_BOOL> { using type = bool; };
template <> struct TypeFor<OW_INT32> { using type = int32_t; };
template <> struct TypeFor<OW_INT64> { using type = int64_t; };
template <> struct TypeFor<OW_FLOAT32> { using type = float; };
template <> struct TypeFor<OW_FLOAT64> { using type = double; };
// clang-format on

// The type of the values in a tensor of T, and the type that long sums of them are kept in.
template <class T>
using Loaded = typename TypeFor<kTypeOf<Compute<std::remove_const_t<T>>>>::type;
template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<Loaded<T>>, double, int64_t>;

template <class T>
using BitsOf =
    std::conditional_t<sizeof(T) == 1, uint8_t,
                       std::conditional_t<sizeof(T) == 2, uint16_t,
                                          std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>>;

// The misuses that would otherwise give pages of candidates.
template <class Self>
struct Opaque {
  template <class N, std::enable_if_t<std::is_arithmetic_v<N>, int> = 0>
  OW_FN operator N() const {
    static_assert(
        kNever<N>,
        "opwright: a functor's values are opaque, not C++ numbers. Bind them with auto, "
        "call ow:: functions in place of std:: ones, and write ow::where(condition, a, b) "
        "in place of if and ?:");
    return N();
  }
  template <class N>
  OW_FN Self operator[](N) const {
    static_assert(kNever<N>, "opwright: a row cannot be indexed. Pass ow::narrow(x, -1, i, 1) too");
    return static_cast<const Self&>(*this);
  }
  // clang-format off
#define OW_DETAIL_NO_ASSIGNMENT(op)                                                               \
  template <class N> OW_FN void operator op(const N&) const {                                     \
    static_assert(kNever<N>, "opwright: a functor's values cannot change. Bind a new one with auto"); \
  }
  OW_DETAIL_NO_ASSIGNMENT(+=) OW_DETAIL_NO_ASSIGNMENT(-=)
  OW_DETAIL_NO_ASSIGNMENT(*=) OW_DETAIL_NO_ASSIGNMENT(/=)
#undef OW_DETAIL_NO_ASSIGNMENT
  // clang-format on
};

#define OW_DETAIL_BOUND_ONCE                                                               \
  template <class Other>                                                                   \
  OW_FN void operator=(const Other&) {                                                     \
    static_assert(::ow::detail::kNever<Other>,                                             \
                  "opwright: a functor's values cannot change. Bind a new one with auto"); \
  }

template <class T, class B>
struct Value : Opaque<Value<T, B>> {
  using Element = T;
  using Backend = B;
  using Row = void;
  OW_DETAIL_BOUND_ONCE

  template <class Cursor>
  OW_FN Value At(const Cursor&) const {
    return *this;
  }

  typename B::template Raw<T> raw;
};

// The base of every row. `R` is the back end's state for the current row, and reduces it.
template <class Self, class T, class R>
struct RowOf : Opaque<Self> {
  using Element = T;
  using Backend = typename R::Backend;
  using Row = R;

  R* row;
};

template <class A, class = void>
struct Traits {  // of a plain number
  using Element = A;
  using Backend = void;
  using Row = void;
  static constexpr bool kOpaque = false;
};
template <class A>
struct Traits<A, std::void_t<typename A::Backend>> {
  using Element = typename A::Element;
  using Backend = typename A::Backend;
  using Row = typename A::Row;
  static constexpr bool kOpaque = true;
};

template <class... T>
struct FirstOf {
  using type = void;
};
template <class T, class... Rest>
struct FirstOf<T, Rest...> {
  using type = std::conditional_t<std::is_void_v<T>, typename FirstOf<Rest...>::type, T>;
};

template <class... A>
using BackendOf = typename FirstOf<typename Traits<A>::Backend...>::type;
template <class A>
inline constexpr bool kIsRow = !std::is_void_v<typename Traits<A>::Row>;
template <class A>
inline constexpr bool kIsOperand = Traits<A>::kOpaque || std::is_arithmetic_v<A>;
template <class... A>
using IfValues = std::enable_if_t<(Traits<A>::kOpaque || ...) && (kIsOperand<A> && ...), int>;

// Types are promoted by comparing their numbers.
static_assert(OW_BOOL < OW_INT32 && OW_INT32 < OW_INT64 && OW_INT64 < OW_FLOAT32 &&
              OW_FLOAT32 < OW_FLOAT64);

// The widest of the operands' types, and at least `kLeast`. A plain floating number does not widen
// a float, and with integers it gives the back end's floating type.
template <int kLeast, class... A>
constexpr int CommonType() {
  int strong = OW_BOOL;
  bool floating = kLeast >= OW_FLOAT32;
  for (int type :
       {(Traits<A>::kOpaque || std::is_integral_v<A> ? kTypeOf<typename Traits<A>::Element>
                                                     : -1)...}) {
    floating |= type < 0;
    strong = type > strong ? type : strong;
  }
  if (floating && strong < OW_FLOAT32) return kTypeOf<typename BackendOf<A...>::Real>;
  return strong > kLeast ? strong : kLeast;
}
template <int kLeast, class... A>
inline constexpr int kCommonType = CommonType<kLeast, A...>();
template <int kLeast, class... A>
using Common = typename TypeFor<kCommonType<kLeast, A...>>::type;

// Added to the code of an instruction whose gradient is not the usual one: the minimum or maximum
// in a clamp, and the cast that is a `detach`. Only a recording keeps the difference.
#ifdef OW_RECORD
inline constexpr int kMarked = 256;
#else
inline constexpr int kMarked = 0;
#endif

// What `ow::require` says if its condition does not hold.
struct Requirement {
#if OW_DEVICE_CODE
  OW_FN void Fail() const {
    printf("%s:%d: %s\n", file, line, message);
    OW_DETAIL_TRAP;
  }
#else
  OW_FN void Fail() const { detail::Fail(file, line, nullptr, message); }
#endif

  const char* message;
  const char* file;
  int line;
};

struct Absent {};

template <int kCode, class Operand, class Result>
struct Operation {
  using Element = Result;
  template <class B, class... V>
  static OW_FN Value<Result, B> Do(const V&... values) {
    if constexpr (kCode == OW_CAST) {
      return {{}, B::template Cast<Result, Operand>(values.raw...)};
    } else if constexpr (kCode == OW_BIT_CAST) {
      return {{}, B::template BitCast<Result, Operand>(values.raw...)};
    } else if constexpr (kCode == OW_FMA) {
      return {{}, B::template Fma<Operand>(values.raw...)};
    } else {
      return {{}, B::template Apply<kCode, Operand>(values.raw...)};
    }
  }
};

template <class R, class A, class... Rest>
OW_FN R* RowIn(const A& first, const Rest&... rest) {
  if constexpr (kIsRow<A>) {
    return first.row;
  } else {
    return RowIn<R>(rest...);
  }
}

template <class Op, class R, class A, class B = Absent, class C = Absent>
struct Node : RowOf<Node<Op, R, A, B, C>, typename Op::Element, R> {
  OW_DETAIL_BOUND_ONCE

  template <class Cursor>
  OW_FN auto At(const Cursor& at) const {
    using Backend = typename R::Backend;
    if constexpr (std::is_same_v<B, Absent>) {
      return Op::template Do<Backend>(a.At(at));
    } else if constexpr (std::is_same_v<C, Absent>) {
      return Op::template Do<Backend>(a.At(at), b.At(at));
    } else {
      return Op::template Do<Backend>(a.At(at), b.At(at), c.At(at));
    }
  }

  A a;
  B b{};
  C c{};
};

// The operands already have the types that the operation takes.
template <class Op, class... A>
OW_FN auto Make(const A&... operands) {
  using R = typename FirstOf<typename A::Row...>::type;
  if constexpr (std::is_void_v<R>) {
    return Op::template Do<BackendOf<A...>>(operands...);
  } else {
    return Node<Op, R, A...>{{{}, RowIn<R>(operands...)}, operands...};
  }
}

// A value or a plain number, as a value of the type T.
template <class T, class B, class A>
OW_FN auto As(const A& operand) {
  if constexpr (!Traits<A>::kOpaque) {
    return Value<T, B>{{}, B::template Constant<T>(T(operand))};
  } else if constexpr (std::is_same_v<typename A::Element, T>) {
    return operand;
  } else {
    return Make<Operation<OW_CAST, typename A::Element, T>>(operand);
  }
}

template <int kCode, int kLeast, class... A>
OW_FN auto Apply(const A&... operands) {
  using T = Common<kLeast, A...>;
  using Result = std::conditional_t<kCode == OW_RANDOM, int32_t,
                                    std::conditional_t<opwright::IsComparison(kCode), bool, T>>;
  auto made = Make<Operation<kCode, T, Result>>(As<T, BackendOf<A...>>(operands)...);
  // A row is worked out again wherever it is used, so a costly one is kept.
  if constexpr (kIsRow<decltype(made)> && opwright::IsCostly(kCode)) {
    return made.row->Keep(made);
  } else {
    return made;
  }
}

// A small std::tuple that device code can use, and that compiles quickly.
template <size_t kPlace, class T>
struct Member {
  T value;
};
template <class Places, class... T>
struct Members;
template <size_t... kPlace, class... T>
struct Members<std::index_sequence<kPlace...>, T...> : Member<kPlace, T>... {};
template <class... T>
struct Tuple : Members<std::index_sequence_for<T...>, T...> {
  OW_FN Tuple(const T&... values) : Members<std::index_sequence_for<T...>, T...>{{values}...} {}
};
template <size_t kPlace, class T>
OW_FN const T& Get(const Member<kPlace, T>& member) {
  return member.value;
}

template <class... T>
struct Results : Tuple<T...> {
  using Tuple<T...>::Tuple;
};

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_VALUE_H_
