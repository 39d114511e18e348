#include <opwright/kernel.h>

#include <cmath>
#include <complex>
#include <string_view>

using ow::Context, ow::In, ow::Mut, ow::Out;

using MaybeIn = std::optional<In<double>>;
using MaybeOut = std::optional<Out<double>>;

static float Conjugate(float value) { return value; }
static std::complex<float> Conjugate(std::complex<float> value) { return std::conj(value); }

template <class T>
void Exp(Context&, In<T> x, Out<T> out) {
  for (int64_t i = 0; i < x.size(); ++i) out[i] = std::exp(x[i]);
}
template <class T>
void ExpGrad(Context&, In<T> out, In<T> out_grad, std::optional<Out<T>> x_grad) {
  if (!x_grad) return;
  for (int64_t i = 0; i < out.size(); ++i) (*x_grad)[i] = Conjugate(out[i]) * out_grad[i];
}
template <class T>
void ExpJvp(Context&, In<T> x, In<T> x_tangent, Out<T> out_tangent) {
  for (int64_t i = 0; i < x.size(); ++i) out_tangent[i] = std::exp(x[i]) * x_tangent[i];
}
OW_KERNEL(exp, Exp);
OW_KERNEL(exp_grad, ExpGrad);
OW_KERNEL(exp_jvp, ExpJvp);

template <class T>
void Root(Context&, In<T> x, Out<T> out) {
  for (int64_t i = 0; i < x.size(); ++i) out[i] = T(std::sqrt(std::fmax(float(x[i]), 0.f)));
}
template <class T>
void RootJvp(Context&, In<T> x, In<T> x_tangent, Out<T> out_tangent) {
  for (int64_t i = 0; i < x.size(); ++i) {
    const float value = float(x[i]);
    out_tangent[i] = T(value < 0 ? 0.f : float(x_tangent[i]) / (2 * std::sqrt(value)));
  }
}
OW_KERNEL(root, Root);
OW_KERNEL(root_jvp, RootJvp);

void Scale(Context&, Mut<double> x, In<double> y, std::string_view) {
  for (int64_t i = 0; i < x.size(); ++i) x[i] *= y[i];
}
void ScaleGrad(Context&, In<double> x, In<double> y, In<double> grad, std::string_view mistake,
               MaybeOut x_grad, MaybeOut y_grad) {
  if (mistake == "returns early" && !x_grad) return;
  for (int64_t i = 0; i < x.size(); ++i) {
    double old_x = mistake == "takes the new value for the old" ? x[i] : x[i] / y[i];
    if (mistake == "relies on x_grad" && !x_grad) old_x = 0;
    if (x_grad) (*x_grad)[i] = grad[i] * y[i];
    if (y_grad) (*y_grad)[i] = grad[i] * old_x;
  }
}
void ScaleJvp(Context&, In<double> x, In<double> y, MaybeIn x_tangent, MaybeIn y_tangent,
              std::string_view mistake, Out<double> out) {
  for (int64_t i = 0; i < x.size(); ++i) {
    const double old_x = mistake == "takes the new value for the old" ? x[i] : x[i] / y[i];
    const double dx = x_tangent ? (*x_tangent)[i] : mistake == "takes None for one";
    const double dy = y_tangent ? (*y_tangent)[i] : 0;
    out[i] = dx * y[i] + old_x * dy;
    if (mistake == "keeps the second order") out[i] += dx * dy;
    if (mistake == "drops the tail" && i >= x.size() - 2) out[i] = 0;
  }
}
OW_KERNEL(scale, Scale);
OW_KERNEL(scale_grad, ScaleGrad);
OW_KERNEL(scale_jvp, ScaleJvp);
