#include <opwright/kernel.h>

#include "cpu/exp.h"
#include "cpu/loops.h"

template <class T>
void SiluAndMul(ow::Context& ctx, ow::In<T> x, ow::Out<T> out) {
  using F = ow::Compute<T>;
  if (out.size() == 0) return;
  const int64_t d = out.shape(-1);
  ForEachRow(ctx, out.size() / d, 2 * d, [&](int64_t row) {
    const T* const from = &x[row * 2 * d];
    Map(
        d, &out[row * d], [](F gate, F up) { return gate / (1 + Exp(-gate)) * up; }, from,
        from + d);
  });
}

template <class T>
void SiluAndMulGrad(ow::Context& ctx, ow::In<T> x, ow::In<T> out_grad, ow::Out<T> x_grad) {
  using F = ow::Compute<T>;
  if (x.size() == 0) return;
  const int64_t d = out_grad.shape(-1);
  const auto of_gate = [](F gate, F up, F flowing) {
    const F sigmoid = 1 / (1 + Exp(-gate));
    return flowing * up * sigmoid * (1 + gate * (1 - sigmoid));
  };
  const auto of_up = [](F gate, F flowing) { return flowing * gate / (1 + Exp(-gate)); };
  ForEachRow(ctx, out_grad.size() / d, 2 * d, [&](int64_t row) {
    const T *const gate = &x[row * 2 * d], *const flowing = &out_grad[row * d];
    Map(d, &x_grad[row * 2 * d], of_gate, gate, gate + d, flowing);
    Map(d, &x_grad[row * 2 * d + d], of_up, gate, flowing);
  });
}

OW_KERNEL(silu_and_mul, SiluAndMul);
OW_KERNEL(silu_and_mul_grad, SiluAndMulGrad);
