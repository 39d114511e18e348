// Other views of a tensor's memory, and temporary tensors. None of this touches data.
#ifndef OPWRIGHT_PORTABLE_VIEWS_H_
#define OPWRIGHT_PORTABLE_VIEWS_H_

#include <opwright/context.h>
#include <opwright/tensor.h>

namespace ow {
namespace detail {

// plan.cc defines the functions.
struct Layout {
  Layout(const int64_t* sizes, size_t count);  // contiguous
  template <class T>
  explicit Layout(const View<T>& tensor) {
    ReadView(&tensor);
  }

  // It returns how many elements the start moves by.
  int64_t Narrow(int64_t axis, int64_t start, int64_t length, int64_t step);
  void Unsqueeze(const int64_t* axes, size_t count);
  void Transpose(int64_t a, int64_t b);
  void Reshape(const int64_t* sizes, size_t count);
  // Of a scatter's output: it becomes the shape of the places that are written from, and `indices`
  // gets that rank and that length along the axis. False if there are none, or they do not fit.
  bool Scattered(int64_t axis_from_end, const Layout& source, Layout& indices);
  int Axis(int64_t axis) const;
  int64_t Size() const;

  template <class Tensor>
  Tensor As(const void* data) {
    Tensor tensor;
    WriteView(&tensor, data);
    return tensor;
  }

  // Every View has one layout, so these need not be compiled for each dtype.
  void ReadView(const void* view);
  void WriteView(void* view, const void* data);

  int ndim;
  int64_t shape[OW_MAX_RANK];
  int64_t strides[OW_MAX_RANK];
};

}  // namespace detail

// `length` elements of one axis, `step` apart.
template <class Tensor>
Tensor narrow(const Tensor& x, int64_t axis, int64_t start, int64_t length, int64_t step = 1) {
  detail::Layout layout(x);
  const int64_t offset = layout.Narrow(axis, start, length, step);
  return layout.As<Tensor>(x.data() + offset);
}

// With a new axis of size 1, or several. They count in the result.
template <class Tensor>
Tensor unsqueeze(const Tensor& x, int64_t axis) {
  detail::Layout layout(x);
  layout.Unsqueeze(&axis, 1);
  return layout.As<Tensor>(x.data());
}
template <class Tensor>
Tensor unsqueeze(const Tensor& x, List<int64_t> axes) {
  detail::Layout layout(x);
  layout.Unsqueeze(axes.data(), size_t(axes.size()));
  return layout.As<Tensor>(x.data());
}

template <class Tensor>
Tensor transpose(const Tensor& x, int64_t a, int64_t b) {
  detail::Layout layout(x);
  layout.Transpose(a, b);
  return layout.As<Tensor>(x.data());
}

// `x` must be contiguous.
template <class Tensor>
Tensor reshape(const Tensor& x, std::initializer_list<int64_t> shape) {
  detail::Layout layout(x);
  layout.Reshape(shape.begin(), shape.size());
  return layout.As<Tensor>(x.data());
}

// An uninitialised tensor on the kernel's device, for one step to write and a later one to read.
template <class T>
Out<T> temporary(Context& ctx, std::initializer_list<int64_t> shape) {
  detail::Layout layout(shape.begin(), shape.size());
  return layout.As<Out<T>>(ctx.scratch<T>(layout.Size()));
}

template <class T, class S>
Out<T> temporary_like(Context& ctx, const View<S>& x) {
  const detail::Layout model(x);
  detail::Layout layout(model.shape, size_t(model.ndim));
  return layout.As<Out<T>>(ctx.scratch<T>(layout.Size()));
}

// With the shape of `x`, except that its last size is 1.
template <class T, class S>
Out<T> temporary_per_row(Context& ctx, const View<S>& x) {
  detail::Layout model(x);
  model.shape[model.Axis(-1)] = 1;
  detail::Layout layout(model.shape, size_t(model.ndim));
  return layout.As<Out<T>>(ctx.scratch<T>(layout.Size()));
}

}  // namespace ow

#endif  // OPWRIGHT_PORTABLE_VIEWS_H_
