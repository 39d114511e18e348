#include "observe/describe.h"

namespace opwright {
namespace {

constexpr size_t kMostItems = 12;
constexpr size_t kMostCharacters = 60;

template <class T, class Add>
void Items(Text& text, const void* items, size_t count, Add add) {
  text << '[';
  for (size_t i = 0; i < count && i < kMostItems; ++i) {
    if (i > 0) text << ", ";
    add(static_cast<const T*>(items)[i]);
  }
  if (count > kMostItems) text << ", and " << count - kMostItems << " more";
  text << ']';
}

void AddString(Text& text, const OwSpan& span) {
  text << '\'';
  for (size_t i = 0; i < span.size && i < kMostCharacters; ++i) {
    const char c = static_cast<const char*>(span.data)[i];
    text << (c < ' ' || c > '~' || c == '"' || c == '\\' ? '?' : c);
  }
  text << (span.size > kMostCharacters ? "...'" : "'");
}

void Add(Text& text, const OwTensor& tensor, bool layouts) {
  if (tensor.ndim == OW_ABSENT_RANK) {
    text << "None";
    return;
  }
  DescribeShape(text << kDTypes[FromDLPack(tensor.dtype)].name, tensor.shape, tensor.ndim);
  if (!layouts) return;
  DescribeShape(text << " strides ", tensor.strides, tensor.ndim);
  text << " at " << Hex{reinterpret_cast<uintptr_t>(tensor.data)};
}

void Add(Text& text, const OwValue& value, bool layouts) {
  const OwSpan* const span = value.v_span;
  switch (value.kind) {
    case OW_VALUE_INT: text << value.v_int; break;
    case OW_VALUE_BOOL: text << (value.v_int ? "True" : "False"); break;
    case OW_VALUE_FLOAT: text << value.v_float; break;
    case OW_VALUE_TENSOR: Add(text, *value.v_tensor, layouts); break;
    case OW_VALUE_DYNAMIC: text << '?'; break;
    case OW_VALUE_INTS:
      Items<int64_t>(text, span->data, span->size, [&](int64_t item) { text << item; });
      break;
    case OW_VALUE_FLOATS:
      Items<double>(text, span->data, span->size, [&](double item) { text << item; });
      break;
    case OW_VALUE_TENSORS:
      Items<OwTensor>(text, span->data, span->size,
                      [&](const OwTensor& item) { Add(text, item, layouts); });
      break;
    case OW_VALUE_CSR: {
      const OwTensor& values = value.v_tensor[OW_CSR_VALUES];
      text << "csr " << kDTypes[FromDLPack(values.dtype)].name;
      DescribeShape(text, value.v_tensor->shape, 2);
      text << " nnz " << *values.shape;
      break;
    }
    case OW_VALUE_STRING: AddString(text, *span); break;
    case OW_VALUE_BOOLS:
      Items<bool>(text, span->data, span->size,
                  [&](bool item) { text << (item ? "True" : "False"); });
      break;
    case OW_VALUE_STRINGS:
      Items<OwSpan>(text, span->data, span->size,
                    [&](const OwSpan& item) { AddString(text, item); });
      break;
    default: text << "None";
  }
}

}  // namespace

void DescribeShape(Text& text, const int64_t* sizes, int64_t count) {
  Items<int64_t>(text, sizes, size_t(count), [&](int64_t size) { text << size; });
}

void Describe(Text& text, const Running& running, bool layouts) {
  const char* separator = "";
  bool in_results = false;
  text << '(';
  ForEachValue(running, [&](const Param& param, const OwValue& value, bool is_result) {
    if (is_result && !in_results) {
      in_results = true;
      separator = ") -> (";
    }
    text << separator << param.name << '=';
    separator = ", ";
    if (is_result && !param.holds_tensors()) {
      text << '?';
    } else {
      Add(text, value, layouts);
    }
  });
  text << ')';
}

}  // namespace opwright
