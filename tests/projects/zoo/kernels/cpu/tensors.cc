#include <opwright/kernel.h>

#include <algorithm>
#include <vector>

template <class T>
void Twice(ow::Context& ctx, ow::In<T> x, ow::Out<T> out) {
  ctx.parallel_for(x.size(), 1 << 16, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = T(x[i] + x[i]);
  });
}
OW_KERNEL(twice, Twice);

template <class T, class U>
void Cast(ow::Context&, ow::In<T> x, ow::Out<U> out) {
  for (int64_t i = 0; i < x.size(); ++i) out[i] = U(x[i]);
}
OW_KERNEL(cast, Cast);

template <class T>
void Axpy(ow::Context&, ow::Mut<T> y, ow::In<T> x, double alpha) {
  for (int64_t i = 0; i < y.size(); ++i) y[i] += float(alpha) * x[i];
}
OW_KERNEL(axpy, Axpy);

void IncrementBoth(ow::Context&, ow::Mut<float> a, ow::Mut<float> b) {
  for (const ow::Mut<float>& m : {a, b}) {
    for (int64_t i = 0; i < m.shape(0); ++i) {
      for (int64_t j = 0; j < m.shape(1); ++j) m[i * m.stride(0) + j * m.stride(-1)] += 1;
    }
  }
}
OW_KERNEL(increment_both, IncrementBoth);

void Address(ow::Context&, ow::In<float> x, int64_t& start, int64_t& row_step,
             int64_t& column_step) {
  start = reinterpret_cast<intptr_t>(x.data());
  row_step = x.stride(0);
  column_step = x.stride(1);
}
OW_KERNEL(address, Address);

void Copy(ow::Context& ctx, ow::In<float> x, ow::Out<float> out) {
  float* between = ctx.scratch<float>(x.size());
  OW_CHECK(reinterpret_cast<uintptr_t>(between) % 64 == 0);
  std::copy_n(x.data(), x.size(), between);
  std::copy_n(between, x.size(), out.data());
  OW_LOG(2, "copied ", x.size(), " values");
}
OW_KERNEL(vector_copy, Copy);
OW_KERNEL(shadowed, Copy);

template <class T>
void Concat(ow::Context&, ow::List<ow::In<T>> xs, ow::Out<T> out) {
  T* next = out.data();
  for (auto x : xs) next = std::copy_n(x.data(), x.size(), next);
}
OW_KERNEL(concat, Concat);

void Split(ow::Context&, ow::In<float> x, ow::List<int64_t> sections,
           ow::List<ow::Out<float>> parts) {
  for (int64_t i = 0, at = 0; i < parts.size(); at += sections[i++]) {
    std::copy_n(x.data() + at, sections[i], parts[i].data());
  }
}
OW_KERNEL(split, Split);

void ClearAll(ow::Context&, ow::List<ow::Mut<float>> xs) {
  for (auto x : xs) std::fill_n(x.data(), x.size(), 0.f);
}
OW_KERNEL(clear_all, ClearAll);

void Nonzero(ow::Context&, ow::In<float> x, std::string_view mistake, ow::Dynamic<float> rows,
             ow::Dynamic<int64_t> indices) {
  const int64_t d = x.shape(1);
  std::vector<int64_t> kept;
  for (int64_t i = 0; i < x.shape(0); ++i) {
    if (std::any_of(&x[i * d], &x[i * d] + d, [](float v) { return v != 0; })) kept.push_back(i);
  }
  const int64_t n = int64_t(kept.size());
  if (mistake == "twice") rows.allocate({n});
  const auto out = rows.allocate({mistake == "negative" ? -1 : n, d + (mistake == "width")});
  if (mistake == "never") return;
  const auto where = indices.allocate({n + (mistake == "unequal")});
  for (int64_t i = 0; i < n; ++i) std::copy_n(&x[(where[i] = kept[i]) * d], d, &out[i * d]);
}
OW_KERNEL(nonzero, Nonzero);

template <class T>
void AddBias(ow::Context&, ow::In<T> x, std::optional<ow::In<T>> bias, bool, ow::Out<T> out,
             std::optional<ow::Out<ow::Compute<T>>> sums) {
  for (int64_t i = 0, d = x.shape(1); i < x.shape(0); ++i) {
    float sum = 0;
    for (int64_t j = 0; j < d; ++j)
      sum += out[i * d + j] = x[i * d + j] + (bias ? float((*bias)[j]) : 0.f);
    if (sums) (*sums)[i] = sum;
  }
}
OW_KERNEL(add_bias, AddBias);

template <class U>
void Iota(ow::Context&, int64_t n, ow::Out<U> out) {
  for (int64_t i = 0; i < n; ++i) out[i] = U(i);
}
OW_KERNEL(iota, Iota, int64_t);
OW_KERNEL(iota, Iota, ow::Types<float>);
