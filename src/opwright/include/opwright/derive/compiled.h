// What the generated code of a derived program needs.
#ifndef OPWRIGHT_DERIVE_COMPILED_H_
#define OPWRIGHT_DERIVE_COMPILED_H_

#include <opwright/derive/kernel.h>
#include <opwright/portable.h>

#include <new>

OW_DETAIL_BEGIN_EXACT

namespace ow::derive {

using detail::As, detail::Get;

// A row whose elements `Formula` computes from those of other rows. With operators on rows, a value
// that is used twice would be copied twice, and a gradient's type would grow out of bounds.
template <class T, class Formula, class R, class... Operands>
struct Computed : detail::RowOf<Computed<T, Formula, R, Operands...>, T, R> {
  template <class Cursor>
  OW_FN auto At(const Cursor& at) const {
    return At(at, std::index_sequence_for<Operands...>());
  }
  template <class Cursor, size_t... kOperand>
  OW_FN auto At(const Cursor& at, std::index_sequence<kOperand...>) const {
    return Formula::template Of<typename R::Backend>(detail::Get<kOperand>(operands).At(at)...);
  }

  detail::Members<std::index_sequence_for<Operands...>, Operands...> operands;
};

template <class T, class Formula, class... Operands>
OW_FN auto Row(const Operands&... operands) {
  using R = typename detail::FirstOf<typename Operands::Row...>::type;
  return Computed<T, Formula, R, Operands...>{{{}, detail::RowIn<R>(operands...)}, {{operands}...}};
}

// The CPU takes them in one pass over the row.
template <class First, class... Rest>
OW_FN auto Sums(const First& first, const Rest&... rest) {
#if !defined(__CUDACC__) && !defined(__HIP__)
  if constexpr (!std::is_same_v<typename First::Backend,
                                detail::Probe<typename First::Backend::Real>>) {
    return first.row->template ReduceEach<OW_ROW_SUM, typename First::Element>(
        std::index_sequence_for<First, Rest...>(), first, rest...);
  } else
#endif
  {
    return detail::Results<decltype(ow::sum(first)), decltype(ow::sum(rest))...>{ow::sum(first),
                                                                                 ow::sum(rest)...};
  }
}

template <class T>
using Tensor = detail::OperandInput<T, OW_ROLE_TENSOR>;
template <class T>
using PerRow = detail::OperandInput<T, OW_ROLE_PER_ROW>;
using Index = detail::OperandInput<int64_t, OW_ROLE_INDEX>;

// The functor's first input is a number, which tells it its back end even if it reads no tensor.
template <int kKind, class Functor, class Outputs, class... Inputs>
void Launch(Context& ctx, const OwProgram& program, [[maybe_unused]] Job* job) {
  using Step = detail::Closure<Functor, Outputs, detail::NumberInput<int32_t>, Inputs...>;
  Step step{{}, {{0}, Inputs()...}};
  step.functor.Set(program.constants);
#if !defined(__CUDACC__) && !defined(__HIP__)
  if (job) {
    *job = {&program, detail::BodyOf<kKind, Step>(), new (ctx.scratch<Step>(1)) Step(step)};
    return;
  }
#endif
  detail::Launch<kKind>(ctx, program, step);
}

}  // namespace ow::derive

OW_DETAIL_END_EXACT

#endif  // OPWRIGHT_DERIVE_COMPILED_H_
