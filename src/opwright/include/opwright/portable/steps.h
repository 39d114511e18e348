// The steps that run a functor. portable.h includes this after a back end.
#ifndef OPWRIGHT_PORTABLE_STEPS_H_
#define OPWRIGHT_PORTABLE_STEPS_H_

#include <opwright/portable/plan.h>

namespace ow {
namespace detail {

struct Identity {
  template <class X>
  OW_FN X operator()(X x) const {
    return x;
  }
};

// The maximum or minimum of nothing, in a tensor of T.
template <int kKind, class T>
Loaded<T> Extreme() {
  if constexpr (std::is_integral_v<T>) {
    constexpr T kMost = std::is_signed_v<T> ? T(~uint64_t(0) >> (65 - 8 * sizeof(T))) : T(-1);
    return kKind == OW_MIN_TO ? kMost : std::is_signed_v<T> ? T(-1 - int64_t(kMost)) : T(0);
  } else {
    return Neutral<kFoldOfKind<kKind>, Loaded<T>>();
  }
}

template <int kKind, class F, class... O, size_t... kOut, class... A>
void Start(Context& ctx, const F& functor, const Tuple<O...>& outputs, std::index_sequence<kOut...>,
           const A&... inputs) {
  using Step = Closure<F, Tuple<O...>, decltype(InputOf(inputs))...>;
  if constexpr (Step::template kIsValid<kKind>) {
    Planner planner(kKind, sizeof...(O));
    constexpr unsigned kPerRow = Step::template kPerRowOutputs<kKind>;
    (planner.Add(Get<kOut>(outputs), kPerRow >> kOut & 1 ? OW_ROLE_PER_ROW : OW_ROLE_TENSOR), ...);
    (planner.AddInput(inputs), ...);
    if (!planner.Finish()) return;
    if constexpr (kKind == OW_MAX_TO || kKind == OW_MIN_TO) {
      using T = typename Step::FirstOutput;
      if constexpr (std::is_integral_v<T> || std::is_integral_v<Summand<Step>>) {
        if (planner.IsEmpty())
          return Start<OW_MAP>(ctx, Identity{}, outputs, std::index_sequence<0>(),
                               Extreme<kKind, T>());
      }
    }
    Launch<kKind>(ctx, planner.program, Step{functor, {InputOf(inputs)...}});
  }
}

template <int kKind, class F, class Outputs, class... A>
void Start(Context& ctx, const F& functor, const Outputs& outputs, const A&... inputs) {
  if constexpr (kIsOuts<Outputs>) {
    Start<kKind>(ctx, functor, outputs.tensors, outputs.kPlaces, inputs...);
  } else {
    Start<kKind>(ctx, functor, Tuple<Outputs>{outputs}, std::index_sequence<0>(), inputs...);
  }
}

}  // namespace detail

// out = F(inputs...), for each element. Inputs are tensors, numbers and indices, and they
// broadcast.
template <class F, class Outputs, class... Inputs>
void map(Context& ctx, const F& functor, const Outputs& out, const Inputs&... inputs) {
  detail::Start<OW_MAP>(ctx, functor, out, inputs...);
}

// The same for each row of the last axis, which the functor may reduce.
template <class F, class Outputs, class... Inputs>
void rows(Context& ctx, const F& functor, const Outputs& out, const Inputs&... inputs) {
  detail::Start<OW_ROWS>(ctx, functor, out, inputs...);
}

// The sum, maximum or minimum of F(inputs...) over the axes that `out` lacks, or has the size 1 in.
template <class F, class T, class... Inputs>
void sum_to(Context& ctx, const F& functor, const View<T>& out, const Inputs&... inputs) {
  detail::Start<OW_SUM_TO>(ctx, functor, out, inputs...);
}
template <class F, class T, class... Inputs>
void max_to(Context& ctx, const F& functor, const View<T>& out, const Inputs&... inputs) {
  detail::Start<OW_MAX_TO>(ctx, functor, out, inputs...);
}
template <class F, class T, class... Inputs>
void min_to(Context& ctx, const F& functor, const View<T>& out, const Inputs&... inputs) {
  detail::Start<OW_MIN_TO>(ctx, functor, out, inputs...);
}

// A functor that returns its one input.
inline constexpr detail::Identity same{};

// Converts and broadcasts a tensor or a number into `out`.
template <class T, class Input>
void copy(Context& ctx, const View<T>& out, const Input& input) {
  if constexpr (std::is_arithmetic_v<Input>) {
    map(ctx, detail::Identity{}, out, detail::Loaded<T>(input));
  } else {
    map(ctx, detail::Identity{}, out, input);
  }
}

// An optional tensor, or else one that broadcasts `number`.
template <class T>
In<T> value_or(Context& ctx, const std::optional<In<T>>& tensor, double number) {
  if (tensor) return *tensor;
  const Out<T> made = temporary<T>(ctx, {});
  copy(ctx, made, number);
  return detail::Layout(made).As<In<T>>(made.data());
}

}  // namespace ow

#endif  // OPWRIGHT_PORTABLE_STEPS_H_
