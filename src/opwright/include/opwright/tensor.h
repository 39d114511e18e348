// The tensors and lists that a kernel receives. None owns memory, and all are valid until it
// returns.
#ifndef OPWRIGHT_TENSOR_H_
#define OPWRIGHT_TENSOR_H_

#include <opwright/abi.h>
#include <opwright/detail/config.h>
#include <opwright/detail/failure.h>

#include <initializer_list>
#include <optional>
#include <string_view>
#include <type_traits>

namespace ow {

// A tensor's address, shape and strides, all held by value so that a __global__ function can take
// it.
template <class T>
class View {
 public:
  View() = default;
  explicit View(const OwTensor& tensor) : data_(static_cast<T*>(tensor.data)), ndim_(tensor.ndim) {
    uint64_t size = 1;  // unsigned: sizes ahead of a zero may overflow
    for (int i = 0; i < ndim_; ++i) {
      shape_[i] = tensor.shape[i];
      size *= uint64_t(shape_[i]);
      strides_[i] = tensor.strides[i];
    }
    size_ = int64_t(size);
  }

  OW_FN T* data() const { return data_; }
  OW_FN T& operator[](int64_t i) const { return data_[i]; }
  OW_FN int64_t size() const { return size_; }
  OW_FN int ndim() const { return ndim_; }
  OW_FN int64_t shape(int64_t axis) const { return shape_[Axis(axis)]; }
  OW_FN int64_t stride(int64_t axis) const { return strides_[Axis(axis)]; }

 private:
  OW_FN int64_t Axis(int64_t axis) const {
#if !OW_DEVICE_CODE
    if (axis < -ndim_ || axis >= ndim_) detail::FailAxis(axis, ndim_);
#endif
    return axis < 0 ? axis + ndim_ : axis;
  }

  T* data_;
  int64_t size_;
  int ndim_;
  int64_t shape_[OW_MAX_RANK];
  int64_t strides_[OW_MAX_RANK];
};

// An argument to read.
template <class T>
struct In : View<const T> {
  using View<const T>::View;
};

// An argument to update in place.
template <class T>
struct Mut : View<T> {
  using View<T>::View;
};

// A result: allocated, and uninitialised.
template <class T>
struct Out : View<T> {
  using View<T>::View;
};

// A result whose size only the kernel knows. Allocate it exactly once.
template <class T>
class Dynamic {
 public:
  Dynamic(OwCall* call, int64_t result) : call_(call), result_(result) {}

  // Takes the whole shape, or only its `?` sizes.
  Out<T> allocate(std::initializer_list<int64_t> sizes) const {
    const OwTensor* tensor =
        call_->host->allocate(call_, result_, sizes.begin(), int32_t(sizes.size()));
    if (!tensor) throw detail::Reported{};
    return Out<T>(*tensor);
  }

 private:
  OwCall* call_;
  int64_t result_;
};

namespace detail {

// How a call holds the items of a List<T>.
template <class T>
struct ListItem {
  using Stored = std::conditional_t<std::is_arithmetic_v<T>, T, OwTensor>;
  static T Get(const Stored& stored) { return T(stored); }
};
template <>
struct ListItem<std::string_view> {
  using Stored = OwSpan;
  static std::string_view Get(const OwSpan& text) {
    return {static_cast<const char*>(text.data), text.size};
  }
};
template <class T>
struct ListItem<std::optional<T>> {
  using Stored = OwTensor;
  static std::optional<T> Get(const OwTensor& tensor) {
    if (tensor.ndim == OW_ABSENT_RANK) return std::nullopt;
    return T(tensor);
  }
};

}  // namespace detail

// A list of numbers, strings or tensors. It lives in host memory.
template <class T>
class List {
  using Item = detail::ListItem<T>;
  using Stored = typename Item::Stored;

 public:
  struct Iterator {
    const Stored* at;
    T operator*() const { return Item::Get(*at); }
    Iterator& operator++() {
      ++at;
      return *this;
    }
    bool operator!=(Iterator other) const { return at != other.at; }
    bool operator==(Iterator other) const { return at == other.at; }
  };

  explicit List(const OwSpan& span)
      : data_(static_cast<const Stored*>(span.data)), size_(int64_t(span.size)) {}

  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const Stored* data() const { return data_; }
  T operator[](int64_t i) const {
    if (i < 0 || i >= size_)
      detail::Fail(nullptr, 0, nullptr, "index ", i, " is out of range for a list of ", size_);
    return Item::Get(data_[i]);
  }
  auto begin() const { return At(0); }
  auto end() const { return At(size_); }

 private:
  // Plain pointers for numbers, so that the standard algorithms and containers take them.
  auto At(int64_t i) const {
    if constexpr (std::is_arithmetic_v<T>) {
      return data_ + i;
    } else {
      return Iterator{data_ + i};
    }
  }

  const Stored* data_;
  int64_t size_;
};

}  // namespace ow

#endif  // OPWRIGHT_TENSOR_H_
