// From the numbers in an instruction to the templates that compute it.
#ifndef OPWRIGHT_DERIVE_DEVICES_DISPATCH_H_
#define OPWRIGHT_DERIVE_DEVICES_DISPATCH_H_

#include <opwright/dtypes.h>
#include <opwright/portable/value.h>

namespace ow::derive {

// Calls fn(T()) for the C++ type T of a value.
template <class Fn>
OW_FN void WithValueType(int type, Fn fn) {
  switch (type) {
    case OW_BOOL: return fn(bool());
    case OW_INT32: return fn(int32_t());
    case OW_INT64: return fn(int64_t());
    case OW_FLOAT32: return fn(float());
    default: return fn(double());
  }
}

// Calls fn(static_cast<T*>(nullptr)) for the C++ type T of a dtype.
template <class Fn>
OW_FN void WithStoredType(OwDataType dtype, Fn fn) {
  const auto call = [&](auto* type) {
    if constexpr (!std::is_same_v<decltype(type), void*>) fn(type);
  };
  switch (dtype.code * 256 + dtype.bits) {
#define OW_DETAIL_ROW(id, name, portable, code, bits, ...) \
  case code * 256 + bits: return call(static_cast<portable*>(nullptr));
    OW_FOR_EACH_DTYPE(OW_DETAIL_ROW)
#undef OW_DETAIL_ROW
  }
}

template <int kItsCode, int kItsOperands>
struct Code {
  static constexpr int kCode = kItsCode;
  static constexpr int kOperands = kItsOperands;
};

// Calls fn(Code<code, operands>()) for an instruction of arithmetic whose operands are of T.
template <class T, class Fn>
OW_FN void WithCode(int code, Fn fn) {
  // clang-format off
#define OW_DETAIL_1(name) case name: return fn(Code<name, 1>());
#define OW_DETAIL_2(name) case name: return fn(Code<name, 2>());
  if constexpr (!std::is_same_v<T, bool>) {
    switch (code) {
      OW_DETAIL_2(OW_ADD) OW_DETAIL_2(OW_SUBTRACT) OW_DETAIL_2(OW_MULTIPLY) OW_DETAIL_2(OW_MINIMUM)
      OW_DETAIL_2(OW_MAXIMUM) OW_DETAIL_2(OW_EQUAL) OW_DETAIL_2(OW_LESS) OW_DETAIL_2(OW_LESS_EQUAL)
      OW_DETAIL_1(OW_NEGATE) OW_DETAIL_1(OW_ABS)
    }
  }
  if constexpr (std::is_integral_v<T>) {
    switch (code) { OW_DETAIL_2(OW_AND) OW_DETAIL_2(OW_OR) OW_DETAIL_2(OW_XOR) OW_DETAIL_1(OW_NOT) }
  }
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    switch (code) {
      OW_DETAIL_2(OW_FLOOR_DIVIDE) OW_DETAIL_2(OW_MODULO)
      OW_DETAIL_2(OW_SHIFT_LEFT) OW_DETAIL_2(OW_SHIFT_RIGHT)
    }
  }
  if constexpr (std::is_same_v<T, int64_t>) {
    switch (code) { OW_DETAIL_2(OW_RANDOM) }
  }
  if constexpr (std::is_floating_point_v<T>) {
    switch (code) {
      OW_DETAIL_2(OW_DIVIDE) OW_DETAIL_2(OW_POW) OW_DETAIL_1(OW_FLOOR) OW_DETAIL_1(OW_CEIL)
      OW_DETAIL_1(OW_ROUND) OW_DETAIL_1(OW_SQRT) OW_DETAIL_1(OW_RSQRT) OW_DETAIL_1(OW_EXP)
      OW_DETAIL_1(OW_LOG_E) OW_DETAIL_1(OW_TANH) OW_DETAIL_1(OW_ERF) OW_DETAIL_1(OW_SIN)
      OW_DETAIL_1(OW_COS) OW_DETAIL_1(OW_EXPM1) OW_DETAIL_1(OW_LOG1P) OW_DETAIL_1(OW_SIGMOID)
      OW_DETAIL_1(OW_EXP2) OW_DETAIL_1(OW_LOG2)
    }
  }
  if constexpr (std::is_same_v<T, float>) {
    switch (code) {
      OW_DETAIL_1(OW_AS_FLOAT16) OW_DETAIL_1(OW_AS_BFLOAT16)
      OW_DETAIL_1(OW_AS_FLOAT8_E4M3FN) OW_DETAIL_1(OW_AS_FLOAT8_E5M2)
    }
  }
#undef OW_DETAIL_1
#undef OW_DETAIL_2
  // clang-format on
}

}  // namespace ow::derive

#endif  // OPWRIGHT_DERIVE_DEVICES_DISPATCH_H_
