#include <opwright/kernel.h>

#include <algorithm>
#include <atomic>
#include <cmath>

using ow::Context, ow::In, ow::List, ow::Mut, ow::Out;

template <class T>
using MaybeIn = std::optional<In<T>>;
template <class T>
using MaybeOut = std::optional<Out<T>>;
using MaybeShape = std::optional<List<int64_t>>;

// Calls fn(element, row, column) for rows of `d` elements.
template <class Fn>
static void Each(int64_t size, int64_t d, Fn fn) {
  for (int64_t i = 0; i < size; ++i) fn(i, i / d, i % d);
}

// An absent argument reads as zeros, and an absent result ignores what is added to it.
template <class T>
static T At(const MaybeIn<T>& tensor, int64_t i) {
  return tensor ? (*tensor)[i] : T(0);
}
template <class T>
static void Add(const MaybeOut<T>& tensor, int64_t i, T value) {
  if (tensor) (*tensor)[i] += value;
}
template <class T>
static void Clear(const Out<T>& tensor) {
  std::fill_n(tensor.data(), tensor.size(), T(0));
}
template <class... T>
static void Clear(const MaybeOut<T>&... tensors) {
  ((tensors ? Clear(*tensors) : void()), ...);
}

static std::atomic<int64_t> made{0};

static void NoteMade(bool first, bool second, bool third) {
  constexpr int64_t kKeptDigits = 100'000'000;
  made = made % kKeptDigits * 10 + first + 2 * second + 4 * third;
}
void GradientsMade(Context&, int64_t& digits) { digits = made.exchange(0); }
OW_KERNEL(gradients_made, GradientsMade);

template <class T>
void Quadratic(Context&, In<T> x, In<T> w, MaybeIn<T> bias, Out<T> out) {
  Each(x.size(), w.size(),
       [&](int64_t i, int64_t, int64_t j) { out[i] = w[j] * x[i] * x[i] + At(bias, j); });
}
template <class T>
void QuadraticGrad(Context&, In<T> x, In<T> w, MaybeShape, In<T> g, MaybeOut<T> x_grad,
                   MaybeOut<T> w_grad, MaybeOut<T> bias_grad) {
  NoteMade(bool(x_grad), bool(w_grad), bool(bias_grad));
  Clear(x_grad, w_grad, bias_grad);
  Each(x.size(), w.size(), [&](int64_t i, int64_t, int64_t j) {
    Add(x_grad, i, 2 * w[j] * x[i] * g[i]);
    Add(w_grad, j, x[i] * x[i] * g[i]);
    Add(bias_grad, j, g[i]);
  });
}
template <class T>
void QuadraticGradGrad(Context&, In<T> x, In<T> w, In<T> g, MaybeIn<T> u, MaybeIn<T> v,
                       MaybeIn<T> c, MaybeOut<T> x_grad, MaybeOut<T> w_grad, MaybeOut<T> g_grad) {
  Clear(x_grad, w_grad, g_grad);
  Each(x.size(), w.size(), [&](int64_t i, int64_t, int64_t j) {
    Add(x_grad, i, 2 * g[i] * (w[j] * At(u, i) + x[i] * At(v, j)));
    Add(w_grad, j, 2 * x[i] * g[i] * At(u, i));
    Add(g_grad, i, 2 * w[j] * x[i] * At(u, i) + x[i] * x[i] * At(v, j) + At(c, j));
  });
}
template <class T>
void QuadraticGradJvp(Context&, In<T> x, In<T> w, In<T> g, MaybeIn<T> dx, MaybeIn<T> dw,
                      MaybeIn<T> dg, MaybeOut<T> of_x, MaybeOut<T> of_w, MaybeOut<T> of_bias) {
  Clear(of_x, of_w, of_bias);
  Each(x.size(), w.size(), [&](int64_t i, int64_t, int64_t j) {
    Add(of_x, i, 2 * (g[i] * (At(dw, j) * x[i] + w[j] * At(dx, i)) + w[j] * x[i] * At(dg, i)));
    Add(of_w, j, x[i] * (2 * At(dx, i) * g[i] + x[i] * At(dg, i)));
    Add(of_bias, j, At(dg, i));
  });
}
template <class T>
void QuadraticJvp(Context&, In<T> x, In<T> w, MaybeIn<T> dx, MaybeIn<T> dw, MaybeIn<T> dbias,
                  Out<T> out) {
  Each(x.size(), w.size(), [&](int64_t i, int64_t, int64_t j) {
    out[i] = x[i] * (2 * w[j] * At(dx, i) + x[i] * At(dw, j)) + At(dbias, j);
  });
}
template <class T>
void QuadraticJvpGrad(Context&, In<T> x, In<T> w, MaybeIn<T> dx, MaybeIn<T> dw, MaybeShape, In<T> g,
                      MaybeOut<T> x_grad, MaybeOut<T> w_grad, MaybeOut<T> dx_grad,
                      MaybeOut<T> dw_grad, MaybeOut<T> dbias_grad) {
  Clear(x_grad, w_grad, dx_grad, dw_grad, dbias_grad);
  Each(x.size(), w.size(), [&](int64_t i, int64_t, int64_t j) {
    Add(x_grad, i, 2 * g[i] * (w[j] * At(dx, i) + x[i] * At(dw, j)));
    Add(w_grad, j, 2 * g[i] * x[i] * At(dx, i));
    Add(dx_grad, i, 2 * g[i] * w[j] * x[i]);
    Add(dw_grad, j, g[i] * x[i] * x[i]);
    Add(dbias_grad, j, g[i]);
  });
}
template <class T>
void QuadraticJvpJvp(Context&, In<T> x, In<T> w, MaybeIn<T> dx, MaybeIn<T> dw, MaybeIn<T> tx,
                     MaybeIn<T> tw, MaybeIn<T> tdx, MaybeIn<T> tdw, MaybeIn<T> tdbias, Out<T> out) {
  Each(x.size(), w.size(), [&](int64_t i, int64_t, int64_t j) {
    const T of_dx = At(dx, i) * (At(tw, j) * x[i] + w[j] * At(tx, i)) + w[j] * x[i] * At(tdx, i);
    const T of_dw = x[i] * (2 * At(tx, i) * At(dw, j) + x[i] * At(tdw, j));
    out[i] = 2 * of_dx + of_dw + At(tdbias, j);
  });
}
OW_KERNEL(quadratic, Quadratic);
OW_KERNEL(quadratic_grad, QuadraticGrad);
OW_KERNEL(quadratic_grad_grad, QuadraticGradGrad);
OW_KERNEL(quadratic_grad_jvp, QuadraticGradJvp);
OW_KERNEL(quadratic_jvp, QuadraticJvp);
OW_KERNEL(quadratic_jvp_grad, QuadraticJvpGrad);
OW_KERNEL(quadratic_jvp_jvp, QuadraticJvpJvp);

template <class T>
static T InverseRms(const T* row, int64_t d, double eps) {
  T squares = 0;
  for (int64_t j = 0; j < d; ++j) squares += row[j] * row[j];
  return 1 / std::sqrt(squares / T(d) + T(eps));
}
template <class T>
void AddNorm(Context&, Mut<T> x, Mut<T> r, In<T> w, double eps) {
  const int64_t d = w.size();
  for (int64_t at = 0; at < x.size(); at += d) {
    for (int64_t j = 0; j < d; ++j) r[at + j] += x[at + j];
    const T scale = InverseRms(&r[at], d, eps);
    for (int64_t j = 0; j < d; ++j) x[at + j] = r[at + j] * scale * w[j];
  }
}
template <class T>
void AddNormGrad(Context&, In<T> r, In<T> w, In<T> g, In<T> h, double eps, MaybeOut<T> x_grad,
                 MaybeOut<T> r_grad, MaybeOut<T> w_grad) {
  NoteMade(bool(x_grad), bool(r_grad), bool(w_grad));
  Clear(x_grad, r_grad, w_grad);
  const int64_t d = w.size();
  for (int64_t at = 0; at < r.size(); at += d) {
    const T scale = InverseRms(&r[at], d, eps);
    T mean = 0;
    for (int64_t j = 0; j < d; ++j) mean += g[at + j] * w[j] * r[at + j] / T(d);
    for (int64_t j = 0; j < d; ++j) {
      const int64_t i = at + j;
      const T of_sum = h[i] + scale * (g[i] * w[j] - r[i] * scale * scale * mean);
      Add(x_grad, i, of_sum);
      Add(r_grad, i, of_sum);
      Add(w_grad, j, g[i] * r[i] * scale);
    }
  }
}
template <class T>
void AddNormJvp(Context&, In<T> r, In<T> w, In<T> dx, In<T> dr, In<T> dw, double eps, Out<T> of_x,
                Out<T> of_r) {
  const int64_t d = w.size();
  for (int64_t at = 0; at < r.size(); at += d) {
    const T scale = InverseRms(&r[at], d, eps);
    T mean = 0;
    for (int64_t i = at; i < at + d; ++i) {
      of_r[i] = dx[i] + dr[i];
      mean += r[i] * of_r[i] / T(d);
    }
    for (int64_t j = 0; j < d; ++j) {
      const int64_t i = at + j;
      of_x[i] = scale * (w[j] * (of_r[i] - r[i] * scale * scale * mean) + r[i] * dw[j]);
    }
  }
}
OW_KERNEL(add_norm, AddNorm);
OW_KERNEL(add_norm_grad, AddNormGrad);
OW_KERNEL(add_norm_jvp, AddNormJvp);

template <class T>
void Grow(Context&, Mut<T> x, MaybeIn<T> shift, Out<T> total) {
  Clear(total);
  Each(x.size(), x.shape(-1), [&](int64_t i, int64_t row, int64_t j) {
    x[i] = std::exp(x[i] + At(shift, j));
    total[row] += x[i];
  });
}
template <class T>
void GrowGrad(Context&, In<T> x, MaybeShape, In<T> g, In<T> t, Out<T> x_grad,
              MaybeOut<T> shift_grad) {
  Clear(shift_grad);
  Each(x.size(), x.shape(-1), [&](int64_t i, int64_t row, int64_t j) {
    x_grad[i] = x[i] * (g[i] + t[row]);
    Add(shift_grad, j, x_grad[i]);
  });
}
template <class T>
void GrowGradGrad(Context&, In<T> x, In<T> g, In<T> t, In<T> u, MaybeIn<T> v, Out<T> x_grad,
                  Out<T> g_grad, Out<T> t_grad) {
  Clear(t_grad);
  Each(x.size(), x.shape(-1), [&](int64_t i, int64_t row, int64_t j) {
    x_grad[i] = (g[i] + t[row]) * (u[i] + At(v, j));
    g_grad[i] = x[i] * (u[i] + At(v, j));
    t_grad[row] += g_grad[i];
  });
}
template <class T>
void GrowGradJvp(Context&, In<T> x, In<T> g, In<T> t, In<T> dx, In<T> dg, In<T> dt, Out<T> of_x,
                 MaybeOut<T> of_shift) {
  Clear(of_shift);
  Each(x.size(), x.shape(-1), [&](int64_t i, int64_t row, int64_t j) {
    of_x[i] = dx[i] * (g[i] + t[row]) + x[i] * (dg[i] + dt[row]);
    Add(of_shift, j, of_x[i]);
  });
}
template <class T>
void GrowJvp(Context&, In<T> x, MaybeIn<T> dx, MaybeIn<T> dshift, Out<T> of_x, Out<T> of_total) {
  Clear(of_total);
  Each(x.size(), x.shape(-1), [&](int64_t i, int64_t row, int64_t j) {
    of_x[i] = x[i] * (At(dx, i) + At(dshift, j));
    of_total[row] += of_x[i];
  });
}
OW_KERNEL(grow, Grow);
OW_KERNEL(grow_grad, GrowGrad);
OW_KERNEL(grow_grad_grad, GrowGradGrad);
OW_KERNEL(grow_grad_jvp, GrowGradJvp);
OW_KERNEL(grow_jvp, GrowJvp);

template <class T>
void ExpInPlace(Context&, Mut<T> x, std::optional<Mut<T>> other) {
  for (int64_t i = 0; i < x.size(); ++i) {
    x[i] = std::exp(x[i]);
    if (other) (*other)[i] *= 2;
  }
}
template <class T>
void ExpInPlaceGrad(Context&, In<T> x, In<T> g, MaybeIn<T> h, Out<T> of_x, MaybeOut<T> of_other) {
  for (int64_t i = 0; i < x.size(); ++i) {
    of_x[i] = x[i] * g[i];
    if (of_other) (*of_other)[i] = 2 * At(h, i);
  }
}
template <class T>
void ExpInPlaceJvp(Context& ctx, In<T> x, In<T> dx, MaybeIn<T> dother, MaybeShape, Out<T> of_x,
                   MaybeOut<T> of_other) {
  ExpInPlaceGrad(ctx, x, dx, dother, of_x, of_other);
}
template <class T>
void ExpInPlaceJvpGrad(Context&, In<T> x, In<T> dx, In<T> g, Out<T> x_grad, Out<T> dx_grad) {
  for (int64_t i = 0; i < x.size(); ++i) {
    x_grad[i] = dx[i] * g[i];
    dx_grad[i] = x[i] * g[i];
  }
}
template <class T>
void ExpInPlaceJvpJvp(Context&, In<T> x, In<T> dx, In<T> tx, In<T> tdx, Out<T> out) {
  for (int64_t i = 0; i < x.size(); ++i) out[i] = tx[i] * dx[i] + x[i] * tdx[i];
}
OW_KERNEL(exp_in_place, ExpInPlace);
OW_KERNEL(exp_in_place_grad, ExpInPlaceGrad);
OW_KERNEL(exp_in_place_jvp, ExpInPlaceJvp);
OW_KERNEL(exp_in_place_jvp_grad, ExpInPlaceJvpGrad);
OW_KERNEL(exp_in_place_jvp_jvp, ExpInPlaceJvpJvp);

void DoubleEach(Context&, List<Mut<float>> xs) {
  for (Mut<float> x : xs) {
    for (int64_t i = 0; i < x.size(); ++i) x[i] *= 2;
  }
}
void Doubled(Context&, List<In<float>> given, List<Out<float>> doubled) {
  for (int64_t k = 0; k < given.size(); ++k) {
    for (int64_t i = 0; i < given[k].size(); ++i) doubled[k][i] = 2 * given[k][i];
  }
}
OW_KERNEL(double_each, DoubleEach);
OW_KERNEL(double_each_grad, Doubled);
OW_KERNEL(double_each_jvp, Doubled);

void Tally(Context&, In<float> x, Mut<float> seen, Mut<int32_t> calls, Out<float> out) {
  calls[0] += 1;
  for (int64_t i = 0; i < x.size(); ++i) {
    seen[i] += x[i];
    out[i] = 3 * x[i];
  }
}
void TallyGrad(Context&, In<float> g, Out<float> x_grad) {
  for (int64_t i = 0; i < g.size(); ++i) x_grad[i] = 3 * g[i];
}
OW_KERNEL(tally, Tally);
OW_KERNEL(tally_grad, TallyGrad);

template <class T>
void SinCos(Context&, In<T> x, bool, Out<T> sin, Out<T> cos, MaybeOut<T> negative) {
  for (int64_t i = 0; i < x.size(); ++i) {
    sin[i] = std::sin(x[i]);
    cos[i] = std::cos(x[i]);
    if (negative) (*negative)[i] = -x[i];
  }
}
template <class T>
void SinCosGrad(Context&, In<T> sin, In<T> cos, In<T> sin_grad, In<T> cos_grad,
                MaybeIn<T> negative_grad, Out<T> x_grad) {
  for (int64_t i = 0; i < sin.size(); ++i)
    x_grad[i] = cos[i] * sin_grad[i] - sin[i] * cos_grad[i] - At(negative_grad, i);
}
template <class T>
void SinCosJvp(Context&, In<T> sin, In<T> cos, In<T> dx, bool, Out<T> of_sin, Out<T> of_cos,
               MaybeOut<T> of_negative) {
  for (int64_t i = 0; i < sin.size(); ++i) {
    of_sin[i] = cos[i] * dx[i];
    of_cos[i] = -sin[i] * dx[i];
    if (of_negative) (*of_negative)[i] = -dx[i];
  }
}
OW_KERNEL(sincos, SinCos);
OW_KERNEL(sincos_grad, SinCosGrad);
OW_KERNEL(sincos_jvp, SinCosJvp);

void Lopsided(Context&, In<float> x, In<float> scale, bool, Out<float> out,
              MaybeOut<float> square) {
  for (int64_t i = 0; i < x.size(); ++i) {
    out[i] = x[i] * scale[i];
    if (square) (*square)[i] = x[i] * x[i];
  }
}
void LopsidedJvp(Context&, In<float> scale, In<float> dx, Out<float> out) {
  for (int64_t i = 0; i < dx.size(); ++i) out[i] = dx[i] * scale[i];
}
OW_KERNEL(lopsided, Lopsided);
OW_KERNEL(lopsided_jvp, LopsidedJvp);
