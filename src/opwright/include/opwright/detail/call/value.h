// An argument, a result, a size, or what an expression gives. It owns nothing.
#ifndef OPWRIGHT_DETAIL_CALL_VALUE_H_
#define OPWRIGHT_DETAIL_CALL_VALUE_H_

#include <opwright/detail/call/tensor.h>

#include <algorithm>

namespace opwright {

struct Value {
  enum Tag : int32_t {
    kUnknown,    // it is absent, or needs a name that has no value
    kUndefined,  // it can have no value, as with a division by zero
    kInt,        // a bool and a DType too
    kFloat,
    kString,
    kInts,  // bools too
    kFloats,
    kStrings,
    kShapes,  // of a list of results
    kTensor,
    kTensors,
  };

  Tag tag = kUnknown;
  int64_t size = 0;  // of a string or a list, and 1 for a tensor
  union {
    int64_t integer = 0;  // for kUnknown, the slot of the missing name
    double real;
    const char* text;  // for kUndefined, the reason
    const int64_t* ints;
    const double* floats;
    const OwSpan* strings;
    const Value* shapes;
    Tensor* tensors;
  };

  bool known() const { return tag != kUnknown && tag != kUndefined; }
  bool holds_tensors() const { return tag == kTensor || tag == kTensors; }

  static Value Int(int64_t integer) {
    Value value;
    value.tag = kInt;
    value.integer = integer;
    return value;
  }
  static Value Float(double real) {
    Value value;
    value.tag = kFloat;
    value.real = real;
    return value;
  }
  static Value Span(Tag tag, const void* data, int64_t size) {
    Value value;
    value.tag = tag;
    value.text = static_cast<const char*>(data);
    value.size = size;
    return value;
  }
  static Value Ints(const int64_t* ints, int64_t count) { return Span(kInts, ints, count); }
  static Value Undefined(const char* reason) { return Span(kUndefined, reason, 0); }
  static Value Missing(int64_t slot) {
    Value value;
    value.integer = slot;
    return value;
  }
};

// A long double holds every int64_t and every double, so comparisons are exact, as Python's are.
inline long double Exact(const Value& number) {
  if (number.tag == Value::kFloat) return number.real;
  return static_cast<long double>(number.integer);
}

inline bool Truth(const Value& value) {
  if (value.tag == Value::kInt) return value.integer != 0;
  if (value.tag == Value::kFloat) return value.real != 0;
  return value.size != 0;
}

inline bool Equal(const Value& a, const Value& b) {
  if (a.tag == Value::kInt && b.tag == Value::kInt) return a.integer == b.integer;
  if (a.tag == Value::kInt || a.tag == Value::kFloat) return Exact(a) == Exact(b);
  if (a.size != b.size) return false;
  if (a.tag == Value::kString) return std::equal(a.text, a.text + a.size, b.text);
  for (int64_t i = 0; i < a.size; ++i) {
    if (a.tag == Value::kInts ? a.ints[i] != b.ints[i] : a.floats[i] != b.floats[i]) return false;
  }
  return true;
}

}  // namespace opwright

#endif  // OPWRIGHT_DETAIL_CALL_VALUE_H_
