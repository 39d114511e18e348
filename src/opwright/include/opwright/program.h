/* The recorded form of a portable kernel's step, which a device plugin compiles and runs.
 * docs/programs.md describes it. A later version only adds numbers, and fields at the end. */
#ifndef OPWRIGHT_PROGRAM_H_
#define OPWRIGHT_PROGRAM_H_

#include <opwright/abi.h>

/* A program has the lowest version that has all that it uses. */
#define OW_PROGRAM_VERSION 2
#define OW_MAX_OPERANDS 16

enum {
  OW_MAP,
  OW_ROWS,
  OW_SUM_TO,
  OW_MAX_TO,
  OW_MIN_TO,
  OW_GATHER,
  OW_SCATTER_ADD,
  OW_CUMSUM,
  OW_LARGEST,
  OW_SMALLEST,
  OW_SCATTER /* version 2 */
};

enum { OW_BOOL, OW_INT32, OW_INT64, OW_FLOAT32, OW_FLOAT64 };

/* clang-format off */
enum {
  OW_LOAD, OW_CONSTANT, OW_STORE, OW_CAST, OW_WHERE,
  OW_ADD, OW_SUBTRACT, OW_MULTIPLY, OW_DIVIDE, OW_MINIMUM, OW_MAXIMUM, OW_POW,
  OW_FLOOR_DIVIDE, OW_MODULO, OW_AND, OW_OR, OW_XOR, OW_SHIFT_LEFT, OW_SHIFT_RIGHT,
  OW_EQUAL, OW_LESS, OW_LESS_EQUAL, OW_RANDOM,
  OW_NOT, OW_NEGATE, OW_ABS, OW_FLOOR, OW_CEIL, OW_ROUND, OW_SQRT, OW_RSQRT,
  OW_AS_FLOAT16, OW_AS_BFLOAT16, OW_AS_FLOAT8_E4M3FN, OW_AS_FLOAT8_E5M2,
  OW_EXP, OW_LOG_E, OW_TANH, OW_ERF, OW_SIN, OW_COS, OW_EXPM1, OW_LOG1P, OW_SIGMOID,
  OW_ROW_SUM, OW_ROW_MAX, OW_ROW_MIN,
  /* version 2 */
  OW_EXP2, OW_LOG2, OW_FMA, OW_BIT_CAST, OW_ROW_ARGMAX, OW_ROW_ARGMIN, OW_REQUIRE
};
/* clang-format on */

enum {
  OW_ROLE_TENSOR,
  OW_ROLE_PER_ROW, /* one element for each row: its last stride is 0 */
  OW_ROLE_INDEX,   /* it has no data: an element's value is its offset, as an int64 */
  OW_ROLE_SKIPPING /* version 2: indices, of which a negative one stands for no element */
};

typedef struct {
  void* data;
  OwDataType dtype;
  int32_t role;
  int64_t strides[OW_MAX_RANK]; /* in elements, along the program's axes */
} OwOperand;

/* Its value has the type `type`. `a`, `b` and `c` are the numbers of earlier instructions. */
typedef struct {
  uint8_t code;
  uint8_t type;
  uint16_t a;
  uint16_t b;
  uint16_t c;
} OwInstruction;

typedef union {
  int64_t integer; /* for bool too */
  double real;
} OwConstant;

struct OwProgram {
  uint32_t version;
  uint32_t size;
  int32_t kind;
  int32_t ndim; /* at least 1 */
  int64_t shape[OW_MAX_RANK];
  int32_t operand_count;
  int32_t output_count; /* the outputs come first */
  OwOperand operands[OW_MAX_OPERANDS];
  /* For a reduction: how many leading axes are kept. For an indexed axis: its size, and its stride
   * in the tensor that is indexed. For OW_LARGEST and OW_SMALLEST: k. */
  int64_t extent, step;
  /* With `kind` and each operand's dtype and role, these decide the compiled code. */
  const OwInstruction* instructions;
  const OwConstant* constants; /* these may change from call to call */
  int32_t instruction_count, constant_count;
};

#endif /* OPWRIGHT_PROGRAM_H_ */
