// The one table of dtypes on the C++ side, for the runtime, portable kernels and device plugins.
// Its rows are in the order of opwright.schema.dtypes.DTYPES, and a test holds the two equal.
#ifndef OPWRIGHT_DTYPES_H_
#define OPWRIGHT_DTYPES_H_

#include <opwright/abi.h>

// Expands ROW once for each dtype. The columns are:
//   id, name     its enumerator, and its name in declarations
//   portable     its C++ type in portable kernels, or void if they do not take it
//   code, bits   as in DLPack. Numbers of less than a byte are packed into one, as its lanes
//   fraction     the bits of a float's fraction, or of each part's in a complex number. Otherwise 0
//   infinity     whether a float has one. If not, its NaN is OnlyNan, or a magnitude of all ones
//   xla          its number in XLA's FFI
//   safetensors  its name in a recorded call
// clang-format off
#define OW_FOR_EACH_DTYPE(ROW)                                                                    \
  ROW(kBool,       "bool",          bool,              6,  8,   0,  false, 1,  "BOOL")            \
  ROW(kInt8,       "int8",          int8_t,            0,  8,   0,  false, 2,  "I8")              \
  ROW(kInt16,      "int16",         int16_t,           0,  16,  0,  false, 3,  "I16")             \
  ROW(kInt32,      "int32",         int32_t,           0,  32,  0,  false, 4,  "I32")             \
  ROW(kInt64,      "int64",         int64_t,           0,  64,  0,  false, 5,  "I64")             \
  ROW(kUInt8,      "uint8",         uint8_t,           1,  8,   0,  false, 6,  "U8")              \
  ROW(kUInt16,     "uint16",        uint16_t,          1,  16,  0,  false, 7,  "U16")             \
  ROW(kUInt32,     "uint32",        uint32_t,          1,  32,  0,  false, 8,  "U32")             \
  ROW(kUInt64,     "uint64",        void,              1,  64,  0,  false, 9,  "U64")             \
  ROW(kFloat16,    "float16",       ow::float16,       2,  16,  10, true,  10, "F16")             \
  ROW(kBFloat16,   "bfloat16",      ow::bfloat16,      4,  16,  7,  true,  16, "BF16")            \
  ROW(kFloat32,    "float32",       float,             2,  32,  23, true,  11, "F32")             \
  ROW(kFloat64,    "float64",       double,            2,  64,  52, true,  12, "F64")             \
  ROW(kFloat8E4M3, "float8_e4m3fn", ow::float8_e4m3fn, 10, 8,   3,  false, 20, "F8_E4M3")         \
  ROW(kFloat8E5M2, "float8_e5m2",   ow::float8_e5m2,   12, 8,   2,  true,  19, "F8_E5M2")         \
  ROW(kComplex64,  "complex64",     void,              5,  64,  23, true,  15, "C64")             \
  ROW(kComplex128, "complex128",    void,              5,  128, 52, true,  18, "F64")             \
  ROW(kFloat8E4M3UZ, "float8_e4m3fnuz",  ow::float8_e4m3fnuz, 11, 8, 3, false, 25, "F8_E4M3FNUZ") \
  ROW(kFloat8E5M2UZ, "float8_e5m2fnuz",  ow::float8_e5m2fnuz, 13, 8, 2, false, 24, "F8_E5M2FNUZ") \
  ROW(kFloat8E8M0,   "float8_e8m0fnu",   ow::float8_e8m0fnu,  14, 8, 0, false, 33, "U8")          \
  ROW(kFloat4E2M1x2, "float4_e2m1fn_x2", void,                17, 4, 0, false, 0,  "U8")
// clang-format on

namespace opwright {

// DLPack's codes for the families that have several widths, and for bool.
enum DTypeCode : uint8_t {
  kIntCode = 0,
  kUIntCode = 1,
  kFloatCode = 2,
  kComplexCode = 5,
  kBoolCode = 6,
};

enum DType : int8_t {
  kOtherDType = -1,  // one that no op can declare
#define OW_DETAIL_ROW(id, ...) id,
  OW_FOR_EACH_DTYPE(OW_DETAIL_ROW)
#undef OW_DETAIL_ROW
      kDTypeCount,
};

struct DTypeInfo {
  const char* name;
  OwDataType dlpack;
  uint8_t fraction_bits;
  bool has_infinity;
  uint8_t xla;
  const char* safetensors;
};

inline constexpr DTypeInfo kDTypes[] = {
#define OW_DETAIL_ROW(id, name, portable, code, bits, ...) \
  {name, {code, bits, (bits + 7) / 8 * 8 / bits}, __VA_ARGS__},
    OW_FOR_EACH_DTYPE(OW_DETAIL_ROW)
#undef OW_DETAIL_ROW
};

constexpr int64_t BytesOf(OwDataType dtype) { return dtype.bits * dtype.lanes / 8; }

inline int64_t ItemSize(DType dtype) { return BytesOf(kDTypes[dtype].dlpack); }

inline bool IsComplex(DType dtype) { return kDTypes[dtype].dlpack.code == kComplexCode; }

// Floating or complex. Only these have gradients.
inline bool IsInexact(DType dtype) {
  return kDTypes[dtype].fraction_bits > 0 || dtype == kFloat8E8M0;
}

// The bits of a float's NaN, if it has just one. Otherwise 0.
inline uint8_t OnlyNan(DType dtype) {
  if (dtype == kFloat8E4M3UZ || dtype == kFloat8E5M2UZ) return 0x80;
  return dtype == kFloat8E8M0 ? 0xff : 0;
}

// The bytes of an element, or of each part of a complex one. This is also its alignment.
inline int64_t ScalarSize(DType dtype) { return ItemSize(dtype) >> (IsComplex(dtype) ? 1 : 0); }

// As ow::Compute.
inline DType ComputeType(DType dtype) {
  return IsInexact(dtype) && ItemSize(dtype) < ItemSize(kFloat32) ? kFloat32 : dtype;
}

// Each call looks up the dtype of every tensor, so that is no search.
struct DTypesByDLPack {
  static constexpr int kCodes = 32;
  static constexpr int kMostBytes = 16;  // of one lane. A packed dtype is at 0

  constexpr DTypesByDLPack() {
    for (auto& of_code : dtypes) {
      for (DType& dtype : of_code) dtype = kOtherDType;
    }
    for (int i = 0; i < kDTypeCount; ++i)
      dtypes[kDTypes[i].dlpack.code][kDTypes[i].dlpack.bits / 8] = DType(i);
  }

  DType dtypes[kCodes][kMostBytes + 1] = {};
};

inline DType FromDLPack(OwDataType given) {
  static constexpr DTypesByDLPack kTable;
  const int bytes = given.bits / 8;
  if (given.code >= kTable.kCodes || bytes > kTable.kMostBytes) return kOtherDType;
  const DType found = kTable.dtypes[given.code][bytes];
  if (found == kOtherDType) return found;
  const OwDataType known = kDTypes[found].dlpack;
  return known.bits == given.bits && known.lanes == given.lanes ? found : kOtherDType;
}

}  // namespace opwright

#endif  // OPWRIGHT_DTYPES_H_
