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

OW_KERNEL(silu_and_mul, SiluAndMul);
