#include <opwright/kernel.h>

using Pair = ow::float4_e2m1fn_x2;

void Pack(ow::Context&, ow::In<float> x, ow::Out<Pair> out) {
  for (int64_t i = 0; i < out.size(); ++i) out[i] = Pair(x[2 * i], x[2 * i + 1]);
}
OW_KERNEL(pack, Pack);

void Unpack(ow::Context&, ow::In<Pair> x, ow::Out<float> out) {
  for (int64_t i = 0; i < x.size(); ++i) {
    out[2 * i] = x[i].first();
    out[2 * i + 1] = x[i].second();
  }
}
OW_KERNEL(unpack, Unpack);

template <class T, class U>
void Convert(ow::Context&, ow::In<T> x, ow::Out<U> out) {
  for (int64_t i = 0; i < x.size(); ++i) out[i] = U(x[i]);
}
OW_KERNEL(convert, Convert);

void Mix(ow::Context&, ow::In<float> x, ow::List<std::optional<ow::In<float>>> terms,
         ow::List<bool> enabled, ow::List<std::string_view> names, ow::Out<float> out) {
  for (std::string_view name : names) OW_CHECK(name == "plus" || name == "minus", "got ", name);
  for (int64_t i = 0; i < x.size(); ++i) out[i] = x[i];
  for (int64_t t = 0; t < terms.size(); ++t) {
    const std::optional<ow::In<float>> term = terms[t];
    if (!term || !enabled[t % enabled.size()]) continue;
    const float sign = names[t % names.size()] == "minus" ? -1 : 1;
    for (int64_t i = 0; i < x.size(); ++i) out[i] += sign * (*term)[i];
  }
}
OW_KERNEL(mix, Mix);

template <class T>
void Affine(ow::Context&, ow::In<T> x, double shift, bool negate, ow::In<T> weight,
            std::string_view mode, double gain, ow::Out<T> out) {
  if (mode == "unshifted") shift = 0;
  for (int64_t i = 0; i < x.size(); ++i)
    out[i] = T((negate ? -gain : gain) * x[i] * weight[i] + shift);
}
OW_KERNEL(affine, Affine);

template <class T>
void AffineGrad(ow::Context&, ow::In<T> x, ow::In<T> weight, ow::In<T> out_grad, bool negate,
                double gain, std::optional<ow::Out<T>> x_grad,
                std::optional<ow::Out<T>> weight_grad) {
  for (int64_t i = 0; i < x.size(); ++i) {
    const T flowing = T(negate ? -gain : gain) * out_grad[i];
    if (x_grad) (*x_grad)[i] = flowing * weight[i];
    if (weight_grad) (*weight_grad)[i] = flowing * x[i];
  }
}
OW_KERNEL(affine_grad, AffineGrad);

void Places(ow::Context&, ow::In<float> x, ow::Out<float> out) {
  for (int64_t i = 0; i < x.size(); ++i) out[i] = x[i] + float(i);
}
OW_KERNEL(places, Places);

void SeededPlaces(ow::Context& ctx, ow::In<float> x, int64_t, ow::Out<float> out) {
  Places(ctx, x, out);
}
OW_KERNEL(seeded_places, SeededPlaces);

void Ramp(ow::Context&, ow::In<float> x, ow::Out<float> out) {
  for (int64_t i = 0; i < x.size(); ++i) out[i] = x[i] * float(i);
}
OW_KERNEL(ramp, Ramp);
OW_KERNEL(ramp_grad, Ramp);
