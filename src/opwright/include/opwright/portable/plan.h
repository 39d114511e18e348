// From the arguments of `ow::map` and its kin to what every back end takes: the shapes and strides
// as an OwProgram, and the functor with its types as a Closure.
#ifndef OPWRIGHT_PORTABLE_PLAN_H_
#define OPWRIGHT_PORTABLE_PLAN_H_

#include <opwright/dtypes.h>
#include <opwright/portable/functions.h>
#include <opwright/portable/views.h>

// A functor without OW_FN would otherwise get only a warning, and a kernel that does nothing.
#ifdef __NVCC__
#pragma nv_diagnostic push
#pragma nv_diag_error 20011, 20014
#endif

namespace ow {
namespace detail {

template <class... O>
struct Outs {
  static constexpr std::index_sequence_for<O...> kPlaces{};
  Tuple<O...> tensors;
};
template <class>
inline constexpr bool kIsOuts = false;
template <class... O>
inline constexpr bool kIsOuts<Outs<O...>> = true;

struct Index {
  int64_t axis;
  bool flat;
};

template <class T>
struct PerRow {
  View<T> tensor;
};

// What a back end knows of each input.
template <class T, int kItsRole>
struct OperandInput {
  using Stored = std::remove_const_t<T>;
  static constexpr int kRole = kItsRole;
};
template <class T>
struct NumberInput {
  using Stored = float;  // it does not make a call compute in double
  static constexpr int kRole = -1;
  T number;
};
struct WrongInput : NumberInput<int> {};

template <class T>
OperandInput<T, OW_ROLE_TENSOR> InputOf(const View<T>&) {
  return {};
}
template <class T>
OperandInput<T, OW_ROLE_PER_ROW> InputOf(const PerRow<T>&) {
  return {};
}
inline OperandInput<int64_t, OW_ROLE_INDEX> InputOf(Index) { return {}; }
template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
NumberInput<T> InputOf(T number) {
  return {number};
}
WrongInput InputOf(...);

template <class T>
T* StoredIn(const View<T>*);
void* StoredIn(...);
template <class Tensor>
using StoredOf = std::remove_pointer_t<decltype(StoredIn(static_cast<const Tensor*>(nullptr)))>;

template <class T>
inline constexpr bool kIsSupported = std::is_arithmetic_v<Compute<std::remove_const_t<T>>> &&
                                     !std::is_same_v<const T, const uint64_t>;

template <class T>
constexpr OwDataType DataTypeOf() {
#define OW_DETAIL_ROW(id, name, portable, code, bits, ...) \
  if (std::is_same_v<T, portable>) return {code, bits, 1};
  OW_FOR_EACH_DTYPE(OW_DETAIL_ROW)
#undef OW_DETAIL_ROW
  // Another spelling of a type in the table, such as long long.
  const uint8_t integer_code = std::is_unsigned_v<T> ? opwright::kUIntCode : opwright::kIntCode;
  const uint8_t code = std::is_integral_v<T> ? integer_code : uint8_t(opwright::kFloatCode);
  return {code, uint8_t(8 * sizeof(T)), 1};
}

// Drops the axes of size 1, puts those that a reduction keeps first, and merges neighbours.
void Arrange(OwProgram& program);

// Broadcasts the operands, and merges the axes that all of them allow. plan.cc defines it.
class Planner {
 public:
  Planner(int kind, int output_count);

  template <class T>
  void Add(const View<T>& tensor, int role = OW_ROLE_TENSOR) {
    static_assert(kIsSupported<T>,
                  "opwright: portable kernels take no complex, uint64 or FP4 tensors");
    Add(Layout(tensor), tensor.data(), DataTypeOf<std::remove_const_t<T>>(), role);
  }
  template <class T>
  void AddIndexed(const View<T>& tensor, int64_t axis) {
    Add(tensor);
    SetIndexed(axis);
  }

  template <class T>
  void AddInput(const View<T>& tensor) {
    Add(tensor);
  }
  template <class T>
  void AddInput(const PerRow<T>& input) {
    Add(input.tensor, OW_ROLE_PER_ROW);
  }
  void AddInput(Index index);
  void AddInput(double) {}

  // False if there is nothing to do.
  bool Finish();

  bool IsEmpty() const;  // of places to compute at

  OwProgram program;

 private:
  void Add(const Layout& layout, const void* data, OwDataType dtype, int role);
  void SetIndexed(int64_t axis);
  void Broadcast();
  void CheckSharing() const;
  [[noreturn]] void Refuse(const char* reason) const;

  struct Given {
    int ndim;
    int64_t shape[OW_MAX_RANK];
    Index index;
  } given_[OW_MAX_OPERANDS];
  int indexed_ = -1;
  int indexed_axis_ = 0;
};

// Stands in for a back end where only types are needed.
template <class R>
struct Probe {
  using Real = R;
  using Backend = Probe;
  template <class T>
  using Raw = int;
  template <class T, class... A>
  static OW_FN int Constant(A...) {
    return 0;
  }
  template <class, class, class... A>
  static OW_FN int Cast(A...) {
    return 0;
  }
  template <class, class>
  static OW_FN int BitCast(int) {
    return 0;
  }
  template <class>
  static OW_FN int Fma(int, int, int) {
    return 0;
  }
  static OW_FN void Require(int, const Requirement&) {}
  template <int, class, class... A>
  static OW_FN int Apply(A...) {
    return 0;
  }

  // Rows that differ in type for any back end differ here, so that all accept the same functors.
  template <class T, int kRole = OW_ROLE_TENSOR>
  struct Leaf : RowOf<Leaf<T, kRole>, Loaded<T>, Probe> {
    OW_DETAIL_BOUND_ONCE
  };
  template <class A>
  OW_FN Leaf<typename A::Element> Keep(const A&) {
    return {{{}, this}};
  }
  template <int, class A>
  OW_FN Value<typename A::Element, Probe> Reduce(const A&) {
    return {};
  }
  template <int, class A>
  OW_FN Value<int64_t, Probe> Locate(const A&) {
    return {};
  }
  int64_t length;
};

template <class R>
OW_FN Results<R> Listed(const R& result) {
  return {result};
}
template <class... R>
OW_FN Results<R...> Listed(const Results<R...>& results) {
  return results;
}

template <class A, class Cursor>
OW_FN auto ValueAt(const A& result, [[maybe_unused]] const Cursor& at) {
  if constexpr (kIsRow<A>) {
    return result.At(at);
  } else {
    return result;
  }
}

// As gcc, clang and nvcc spell one.
template <class F>
constexpr bool IsLambda() {
  constexpr std::string_view kName = __PRETTY_FUNCTION__;
  return kName.find("<lambda(") != kName.npos || kName.find("(lambda at ") != kName.npos ||
         kName.find("lambda [") != kName.npos;
}

template <class F, class Outputs, class... Inputs>
struct Closure;

template <class F, class... O, class... Inputs>
struct Closure<F, Tuple<O...>, Inputs...> {
  using Real = std::conditional_t<(std::is_same_v<StoredOf<O>, double> || ...) ||
                                      (std::is_same_v<typename Inputs::Stored, double> || ...),
                                  double, float>;
  static constexpr int kOutputs = sizeof...(O);
  static constexpr int kOperands = kOutputs + ((Inputs::kRole >= 0) + ... + 0);

  static constexpr size_t NarrowestElement() {
    size_t narrowest = 8;
    for (size_t size : {sizeof(StoredOf<O>)...,
                        (Inputs::kRole == OW_ROLE_TENSOR ? sizeof(typename Inputs::Stored) : 8)...})
      narrowest = size < narrowest ? size : narrowest;
    return narrowest;
  }
  static constexpr size_t kNarrowestElement = NarrowestElement();
  static constexpr int kTensorInputs = ((Inputs::kRole == OW_ROLE_TENSOR) + ... + 0);
  // Of one element of each of them.
  static constexpr size_t kInputBytes =
      ((Inputs::kRole == OW_ROLE_TENSOR ? sizeof(typename Inputs::Stored) : 0) + ... + 0);
  using FirstOutput = typename FirstOf<StoredOf<O>...>::type;

  // The number of the operand that holds an input.
  static constexpr int CountOperands(size_t inputs) {
    int count = kOutputs;
    const int roles[] = {Inputs::kRole..., -1};  // an array cannot be empty
    for (size_t i = 0; i != inputs; ++i) {
      if (roles[i] >= 0) ++count;
    }
    return count;
  }
  template <size_t kInput>
  static constexpr int kOperandOf = CountOperands(kInput);

  template <class T>
  using NumberType = std::conditional_t<std::is_floating_point_v<T>, Real, Loaded<T>>;

  // `source.Read<Input, operand>()` gives an operand's value or row.
  template <class Source, size_t... kInput>
  OW_FN auto Call([[maybe_unused]] Source& source, std::index_sequence<kInput...>) const {
    return Listed(functor(Read<Source, kOperandOf<kInput>>(source, Get<kInput>(inputs))...));
  }
  template <class Source>
  OW_FN auto Call(Source& source) const {
    return Call(source, std::index_sequence_for<Inputs...>());
  }

  // Calls `source.Fetch<T, role, operand>()` for each input that is an operand, for GPUs.
  template <class Source, size_t... kInput>
  static OW_FN void Fetch([[maybe_unused]] Source& source, std::index_sequence<kInput...>) {
    (FetchInput<Source, kOperandOf<kInput>, Inputs>(source), ...);
  }
  template <class Source>
  static OW_FN void Fetch(Source& source) {
    Fetch(source, std::index_sequence_for<Inputs...>());
  }

  // Calls `sink.Write<T, output>(result)` for each output.
  template <class Sink, class... R>
  static OW_FN void Write(Sink& sink, const Results<R...>& results) {
    Write(sink, results, std::index_sequence_for<O...>());
  }
  template <class Sink, class R, size_t... kOut>
  static OW_FN void Write(Sink& sink, const R& results, std::index_sequence<kOut...>) {
    (sink.template Write<StoredOf<O>, kOut>(
         As<Loaded<StoredOf<O>>, typename Sink::Backend>(Get<kOut>(results))),
     ...);
  }

  // The results at one place in a row. All are found before any is stored, which may change an
  // input.
  template <class Cursor, class... R>
  static OW_FN auto At(const Results<R...>& results, const Cursor& at) {
    return At(results, at, std::index_sequence_for<R...>());
  }
  template <class Cursor, class R, size_t... kOut>
  static OW_FN auto At(const R& results, const Cursor& at, std::index_sequence<kOut...>) {
    return ow::results(ValueAt(Get<kOut>(results), at)...);
  }

  template <int kKind, class Input>
  static auto ProbeOf(const Input& input) {
    if constexpr (Input::kRole < 0) {
      return Value<NumberType<decltype(input.number)>, Probe<Real>>{};
    } else if constexpr (kKind == OW_ROWS && Input::kRole != OW_ROLE_PER_ROW) {
      return typename Probe<Real>::template Leaf<typename Input::Stored, Input::kRole>{};
    } else {
      return Value<Loaded<typename Input::Stored>, Probe<Real>>{};
    }
  }

  template <int kKind>
  struct Probed {
    template <class G,
              class Returned = decltype(std::declval<const G&>()(ProbeOf<kKind>(Inputs())...))>
    static auto Try(int) -> decltype(Listed(std::declval<Returned>()));
    template <class G>
    static void Try(...);
    using type = decltype(Try<F>(0));
  };

  template <class... R>
  static constexpr int Count(const Results<R...>*) {
    return (kIsOperand<R> && ...) ? int(sizeof...(R)) : -1;
  }
  template <class... R>
  static constexpr unsigned Uniform(const Results<R...>*) {
    unsigned mask = 0;
    unsigned bit = 1;
    ((mask |= kIsRow<R> ? 0 : bit, bit <<= 1), ...);
    return mask;
  }

  // Only the first mistake is told.
  template <int kKind>
  static constexpr bool Check() {
    if constexpr (((std::is_const_v<StoredOf<O>> || std::is_void_v<StoredOf<O>>) || ...)) {
      static_assert(kNever<F>,
                    "opwright: the output comes before the inputs, and must be an ow::Out, an "
                    "ow::Mut or ow::outs(...)");
    } else if constexpr ((std::is_same_v<Inputs, WrongInput> || ...)) {
      static_assert(kNever<F>,
                    "opwright: an input must be a tensor, a number or an index. For an optional, "
                    "pass *x or ow::value_or(ctx, x, number)");
    } else if constexpr (!((kIsSupported<StoredOf<O>> && ...) &&
                           (kIsSupported<typename Inputs::Stored> && ...))) {
      static_assert(kNever<F>, "opwright: portable kernels take no complex, uint64 or FP4 tensors");
    } else if constexpr (kOperands > OW_MAX_OPERANDS) {
      static_assert(kNever<F>, "opwright: a step takes at most 16 tensors and indices. Split it");
    } else if constexpr (kKind != OW_ROWS && ((Inputs::kRole == OW_ROLE_PER_ROW) || ...)) {
      static_assert(kNever<F>,
                    "opwright: per_row is for ow::rows. Elsewhere write ow::unsqueeze(x, -1)");
    } else if constexpr (IsLambda<F>()) {
      static_assert(
          kNever<F>,
          "opwright: a lambda cannot be a functor on every device. Write a struct outside "
          "the function, with an OW_FN template operator() const");
    } else if constexpr (std::is_void_v<typename Probed<kKind>::type>) {
      static_assert(kNever<F>,
                    "opwright: the functor needs a const operator() that is a template, has a "
                    "type parameter of its own for each input, and returns a value");
    } else if constexpr (Count(static_cast<typename Probed<kKind>::type*>(nullptr)) != kOutputs) {
      static_assert(kNever<F>,
                    "opwright: the functor must return a value for each output. For several, pass "
                    "ow::outs(a, b) and return ow::results(a, b)");
    } else {
      return true;
    }
    return false;
  }
  template <int kKind>
  static constexpr bool kIsValid = Check<kKind>();

  template <int kKind>
  static constexpr unsigned kPerRowOutputs =
      kKind == OW_ROWS ? Uniform(static_cast<typename Probed<kKind>::type*>(nullptr)) : 0;

  F functor;
  Tuple<Inputs...> inputs;

 private:
  template <class Source, int kOperand, class Input>
  static OW_FN void FetchInput([[maybe_unused]] Source& source) {
    if constexpr (Input::kRole >= 0)
      source.template Fetch<typename Input::Stored, Input::kRole, kOperand>();
  }

  template <class Source, int kOperand, class Input>
  static OW_FN auto Read(Source& source, [[maybe_unused]] const Input& input) {
    if constexpr (Input::kRole < 0) {
      return As<NumberType<decltype(input.number)>, typename Source::Backend>(input.number);
    } else {
      return source.template Read<typename Input::Stored, Input::kRole, kOperand>();
    }
  }
};

template <class R>
R OnlyResult(const Results<R>*);

// The type of the values that a reduction folds.
template <class Step, class R = decltype(OnlyResult(
                          static_cast<typename Step::template Probed<OW_MAP>::type*>(nullptr)))>
using Summand = Common<OW_INT64, R, Value<bool, Probe<typename Step::Real>>>;

}  // namespace detail

// Several outputs, for a functor that returns `ow::results`.
template <class... Tensors>
detail::Outs<Tensors...> outs(const Tensors&... tensors) {
  return {{tensors...}};
}

// Inputs that give each element its place: along one axis, or in the flattened shape.
inline detail::Index index(int64_t axis) { return {axis, false}; }
inline detail::Index flat_index() { return {0, true}; }

// For `ow::rows`: a tensor that has one value for each row.
template <class T>
detail::PerRow<T> per_row(const View<T>& tensor) {
  return {tensor};
}

}  // namespace ow

#ifdef __NVCC__
#pragma nv_diagnostic pop
#endif

#endif  // OPWRIGHT_PORTABLE_PLAN_H_
