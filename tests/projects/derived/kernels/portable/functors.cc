#include <opwright/portable.h>

using ow::Context, ow::In, ow::Mut, ow::Out;

struct NormRow {
  template <class X, class W, class B, class S>
  OW_FN auto operator()(X x, W weight, B bias, S eps) const {
    const auto centred = x - ow::mean(x);
    return centred * ow::rsqrt(ow::mean(centred * centred) + eps) * weight + bias;
  }
};

template <class T>
void Norm(Context& ctx, In<T> x, std::optional<In<T>> weight, std::optional<In<T>> bias, double eps,
          Out<T> out) {
  ow::rows(ctx, NormRow{}, out, x, ow::value_or(ctx, weight, 1), ow::value_or(ctx, bias, 0), eps);
}
OW_KERNEL(norm, Norm);

struct SoftmaxRow {
  template <class X>
  OW_FN auto operator()(X x) const {
    const auto raised = ow::exp(x - ow::amax(x));
    return raised / ow::sum(raised);
  }
};

template <class T>
void Softmax(Context& ctx, In<T> x, Out<T> out) {
  ow::rows(ctx, SoftmaxRow{}, out, x);
}
OW_KERNEL(softmax, Softmax);

struct Gated {
  template <class X>
  OW_FN auto operator()(X gate, X up) const {
    return gate * ow::sigmoid(gate) * up;
  }
};

template <class T>
void Gate(Context& ctx, In<T> x, Out<T> out) {
  const int64_t d = out.shape(-1);
  ow::map(ctx, Gated{}, out, ow::narrow(x, -1, 0, d), ow::narrow(x, -1, d, d));
}
OW_KERNEL(gate, Gate);

struct AllKinks {
  template <class X>
  OW_FN auto operator()(X a, X b, X c) const {
    return ow::results(ow::minimum(a, b), ow::maximum(a, b), ow::clamp(a, b, c), ow::abs(a),
                       ow::pow(ow::abs(a), ow::abs(b) * 2),
                       ow::floor(a) + ow::ceil(b) + ow::round(c));
  }
};

template <class T>
void Kinks(Context& ctx, In<T> a, In<T> b, In<T> c, Out<T> low, Out<T> high, Out<T> clamped,
           Out<T> size, Out<T> power, Out<T> steps) {
  ow::map(ctx, AllKinks{}, ow::outs(low, high, clamped, size, power, steps), a, b, c);
}
OW_KERNEL(kinks, Kinks);

struct Risky {
  template <class X>
  OW_FN auto operator()(X x) const {
    return ow::sqrt(x) * ow::log(x) + 1 / x;
  }
};

struct Guard {
  template <class X>
  OW_FN auto operator()(X x, X risky) const {
    return ow::where(x > 0, risky, x * x);
  }
  template <class X>
  OW_FN auto operator()(X x) const {
    return (*this)(x, Risky{}(x));
  }
};

template <class T>
void Guarded(Context& ctx, In<T> x, bool in_two_steps, Out<T> out) {
  if (!in_two_steps) return ow::map(ctx, Guard{}, out, x);
  ow::map(ctx, Risky{}, out, x);
  ow::map(ctx, Guard{}, out, x, out);
}
OW_KERNEL(guarded, Guarded);

struct Scaled {
  template <class X>
  OW_FN auto operator()(X x, X scale) const {
    return x * scale + scale;
  }
};

struct RowPeak {
  template <class X>
  OW_FN auto operator()(X x, X scale) const {
    return ow::amax(Scaled{}(x, scale)) - ow::amin(x);
  }
};

template <class T>
void Peaks(Context& ctx, In<T> x, In<T> scale, Out<T> of_rows, Out<T> of_columns, Out<T> least) {
  ow::rows(ctx, RowPeak{}, of_rows, x, scale);
  ow::max_to(ctx, Scaled{}, of_columns, x, scale);
  ow::min_to(ctx, ow::same, least, x);
}
OW_KERNEL(peaks, Peaks);

template <class T>
void Blend(Context& ctx, In<T> a, In<T> b, Out<T> out) {
  ow::map(ctx, Gated{}, out, a, b);
}
OW_KERNEL(blend, Blend);

struct AddThenNormalise {
  template <class X>
  OW_FN auto operator()(X x, X residual, X weight) const {
    const auto sum = x + residual;
    return ow::results(sum * ow::rsqrt(ow::mean(sum * sum) + 1e-6) * weight, sum);
  }
};

template <class T>
void AddNorm(Context& ctx, Mut<T> x, Mut<T> residual, In<T> weight) {
  ow::rows(ctx, AddThenNormalise{}, ow::outs(x, residual), x, residual, weight);
}
OW_KERNEL(add_norm, AddNorm);

struct Turn {
  template <class X>
  OW_FN auto operator()(X a, X b, X angle) const {
    return ow::results(a * ow::cos(angle) - b * ow::sin(angle),
                       b * ow::cos(angle) + a * ow::sin(angle));
  }
};

// It turns neighbouring pairs, and leaves each row's last element.
template <class T>
void Rotate(Context& ctx, Mut<T> x, In<T> angles) {
  const auto a = ow::narrow(x, -1, 0, angles.size(), 2);
  const auto b = ow::narrow(x, -1, 1, angles.size(), 2);
  ow::map(ctx, Turn{}, ow::outs(a, b), a, b, angles);
}
OW_KERNEL(rotate, Rotate);

struct Drop {
  double p;
  template <class X, class S, class I>
  OW_FN auto operator()(X x, S seed, I place) const {
    return ow::where(ow::uniform(seed, place) >= p, x / (1 - p), 0);
  }
};

template <class T>
void Noisy(Context& ctx, In<T> x, In<int64_t> seed, double p, Out<T> out) {
  ow::map(ctx, Drop{p}, out, x, seed, ow::flat_index());
}
OW_KERNEL(noisy, Noisy);

// Its operations depend on its member, so most of its programs are never compiled.
struct Repeated {
  int64_t times;
  template <class X>
  OW_FN X operator()(X x) const {
    for (int64_t i = 0; i < times; ++i) x.raw = (ow::sin(x) + x * 0.25).raw;
    return x;
  }
};

template <class T>
void Chosen(Context& ctx, In<T> x, In<T> y, std::string_view mode, int64_t times, Out<T> out) {
  if (mode == "gated") return ow::map(ctx, Gated{}, out, x, y);
  ow::map(ctx, Repeated{times}, out, x);
}
OW_KERNEL(chosen, Chosen);

struct ByExtremes {
  template <class X, class I>
  OW_FN auto operator()(X x, I column) const {
    ow::require(x < 100, "x must be below 100");
    const auto value = ow::fma(x, ow::exp2(x), ow::log2(x * x + 1)) * ow::detach(x * 2);
    const auto sign = ow::bit_cast<int64_t>(x) >> 63;
    return value * (column - ow::argmax(x) + 2 * ow::argmin(x) + sign);
  }
};

template <class T>
void BesidePeak(Context& ctx, In<T> x, Out<T> out) {
  ow::rows(ctx, ByExtremes{}, out, x, ow::index(1));
}
OW_KERNEL(beside_peak, BesidePeak);
