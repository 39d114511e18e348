// What OW_KERNEL expands to: a check of the signature, a function that unpacks a call, and a
// record.
#ifndef OPWRIGHT_DETAIL_REGISTER_H_
#define OPWRIGHT_DETAIL_REGISTER_H_

#include <opwright/abi.h>
#include <opwright/context.h>
#include <opwright/csr.h>
#include <opwright/tensor.h>

#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

namespace ow {

// One dtype for each of an op's type variables.
template <class... T>
struct Types {};

namespace detail {

// Slot<P> makes the kernel's parameter of type P from a value.
template <class Tensor>
struct Slot {
  OwValue& value;
  Tensor Get(OwCall*) { return Tensor(*value.v_tensor); }
};
template <class T>
struct Slot<List<T>> {
  OwValue& value;
  List<T> Get(OwCall*) { return List<T>(*value.v_span); }
};
template <class T>
struct Slot<Dynamic<T>> {
  OwValue& value;
  Dynamic<T> Get(OwCall* call) { return {call, value.v_int}; }
};
template <class T, class I>
struct Slot<CsrIn<T, I>> {
  OwValue& value;
  CsrIn<T, I> Get(OwCall*) { return CsrIn<T, I>(value.v_tensor); }
};
template <class T, class I>
struct Slot<CsrOut<T, I>> {
  OwValue& value;
  CsrOut<T, I> Get(OwCall* call) { return {call, value.v_int}; }
};
template <class P>
struct Slot<std::optional<P>> {
  OwValue& value;
  std::optional<P> Get(OwCall* call) {
    if (value.kind == OW_VALUE_NONE) return std::nullopt;
    return Slot<P>{value}.Get(call);
  }
};
template <>
struct Slot<std::string_view> {
  OwValue& value;
  std::string_view Get(OwCall*) {
    return {static_cast<const char*>(value.v_span->data), value.v_span->size};
  }
};
template <>
struct Slot<int64_t> {
  OwValue& value;
  int64_t& Get(OwCall*) { return value.v_int; }
};
template <>
struct Slot<double> {
  OwValue& value;
  double& Get(OwCall*) { return value.v_float; }
};
template <>
struct Slot<bool> {
  OwValue& value;
  bool Get(OwCall*) { return value.v_int != 0; }
};
template <class Number>
struct Slot<Number&> : Slot<Number> {};
template <>
struct Slot<bool&> {
  OwValue& value;
  bool result = false;
  bool& Get(OwCall*) { return result; }
  ~Slot() { value.v_int = result; }
};

// The base of each op's struct in the generated header.
struct Declared {
  // The value that the kernel does not take. It sees `needed` as results that are absent.
  static constexpr size_t kSkippedValue = SIZE_MAX;
};

template <size_t kSkipped, class... P, size_t... kIndex>
void Unpack(void (*fn)(Context&, P...), OwCall* call, std::index_sequence<kIndex...>) {
  Context context(call);
  __asm__("" : "+r"(fn));  // it is then never inlined, so a debugger can stop at its start
  fn(context, Slot<P>{call->values[kIndex + 1 > kSkipped ? kIndex + 1 : kIndex]}.Get(call)...);
}

template <size_t kSkipped, class... P>
void Unpack(void (*fn)(Context&, P...), OwCall* call) {
  Unpack<kSkipped>(fn, call, std::index_sequence_for<P...>());
}

// Whether a dtype or a Types<...> given to OW_KERNEL selects a declared combination.
template <class Given, class Combination>
inline constexpr bool kSelects = std::is_same_v<Given, Combination>;
template <class First, class... Rest>
inline constexpr bool kSelects<First, Types<First, Rest...>> = true;

// `Op` comes from the generated header. `Picker::ow_pick<S>(0)` is the user's function if it has,
// or can be instantiated to have, the signature S, and otherwise nullptr.
template <class Op, class Picker, class Given, class Combinations = typename Op::Combinations>
struct Kernel;

template <class Op, class Picker, class... Given, class... Combination>
struct Kernel<Op, Picker, Types<Given...>, Types<Combination...>> {
  template <class C>
  static constexpr bool kSelected = sizeof...(Given) == 0 || (kSelects<Given, C> || ...);
  template <class G>
  static constexpr bool kDeclared = (kSelects<G, Combination> || ...);
  template <class C>
  using Signature = std::remove_pointer_t<decltype(Op::Signature(C{}))>;

  template <class C>
  static constexpr bool Fits() {
    if constexpr (kSelected<C>) {
      return !std::is_null_pointer_v<decltype(Picker::template ow_pick<Signature<C>>(0))>;
    } else {
      return true;
    }
  }

  static constexpr bool kAllDeclared = (kDeclared<Given> && ...);
  static constexpr bool kAllFit = (Fits<Combination>() && ...);

  template <class C>
  static void RunAs([[maybe_unused]] OwCall* call) {
    if constexpr (kSelected<C> && Fits<C>())
      Unpack<Op::kSkippedValue>(Picker::template ow_pick<Signature<C>>(0), call);
  }

  static void Run(OwCall* call) {
    static constexpr void (*kByCombination[])(OwCall*) = {&RunAs<Combination>...};
    kByCombination[call->combination](call);
  }

  static constexpr OwKernel::OwCombinations Selected() {
    OwKernel::OwCombinations set{};
    int index = 0;
    for (bool selected : {kSelected<Combination>...}) {
      set.bits[index / 8] = uint8_t(set.bits[index / 8] | selected << index % 8);
      ++index;
    }
    return set;
  }
};

}  // namespace detail
}  // namespace ow

// hipcc would put a kept record on the GPU too. There it only makes the kernels be instantiated.
#ifdef __HIP_DEVICE_COMPILE__
#define OW_DETAIL_KEPT [[maybe_unused]]
#else
#define OW_DETAIL_KEPT __attribute__((used, section(OW_KERNEL_SECTION), aligned(64)))
#endif

// The extra step expands __COUNTER__ before it is pasted.
#define OW_DETAIL_KERNEL(...) OW_DETAIL_NUMBERED(__COUNTER__, __VA_ARGS__)
#define OW_DETAIL_NUMBERED(n, ...) OW_DETAIL_RECORD(n, __VA_ARGS__)
// clang-format off
#define OW_DETAIL_RECORD(n, Op, name, expected, declared, Fn, ...)                               \
  namespace {                                                                                    \
  struct OwPicker##n {                                                                           \
    template <class OwS>                                                                         \
    static auto ow_pick(int) -> decltype(static_cast<OwS*>(&Fn)) {                               \
      return static_cast<OwS*>(&Fn);                                                             \
    }                                                                                            \
    template <class OwS>                                                                         \
    static decltype(nullptr) ow_pick(long) { return nullptr; }                                   \
  };                                                                                             \
  using OwKernel##n = ::ow::detail::Kernel<Op, OwPicker##n, ::ow::Types<__VA_ARGS__>>;           \
  }                                                                                              \
  OW_DETAIL_KEPT                                                                                 \
  static constexpr OwKernel ow_kernel_##n = {                                                    \
      OW_ABI_VERSION, sizeof(OwKernel), &OwKernel##n::Run, Op::kSignature, __LINE__,             \
      OW_X86_LEVEL, OwKernel##n::Selected(), name, __FILE__, OW_DETAIL_SOURCE};                  \
  static_assert(bool(OwKernel##n::kAllDeclared),                                                 \
                name ": OW_KERNEL lists a dtype that is not declared. Declared: " declared);     \
  static_assert(bool(OwKernel##n::kAllFit),                                                      \
                name ": " #Fn " does not fit the declaration. Expected: " expected)
// clang-format on

#endif  // OPWRIGHT_DETAIL_REGISTER_H_
