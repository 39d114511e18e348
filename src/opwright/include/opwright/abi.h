/* The C ABI between the opwright runtime and an op library. docs/formats.md describes it.
 *
 * A struct that starts with a version and a size only ever grows at its end. A library built for an
 * older version loads unchanged; one built for a newer version is refused by name. */
#ifndef OPWRIGHT_ABI_H_
#define OPWRIGHT_ABI_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OW_ABI_VERSION 1
#define OW_MAX_RANK 12
#define OW_MAX_COMBINATIONS 1024
#define OW_KERNEL_SECTION "opwright_kernels"

/* Whether the writer of a struct knew `field`. A reader must not touch what lies past `size`. */
#define OW_HAS_FIELD(pointer, Type, field) \
  ((pointer)->size >= offsetof(Type, field) + sizeof((pointer)->field))

/* DLPack's device numbers. */
enum { OW_DEVICE_CPU = 1, OW_DEVICE_CUDA = 2, OW_DEVICE_ROCM = 10 };

typedef struct {
  int32_t type;
  int32_t id;
} OwDevice;

typedef struct {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} OwDataType;

/* Laid out as DLPack's DLTensor, under a name of its own so that it can meet any copy of dlpack.h.
 * A kernel always gets strides, counted in elements, and a byte_offset of zero. */
typedef struct {
  void* data;
  OwDevice device;
  int32_t ndim;
  OwDataType dtype;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
} OwTensor;

typedef struct {
  const void* data;
  size_t size;
} OwSpan;

enum {
  OW_VALUE_NONE = 0,
  OW_VALUE_INT = 1,
  OW_VALUE_BOOL = 2,
  OW_VALUE_FLOAT = 3,
  OW_VALUE_TENSOR = 7,
  OW_VALUE_STRING = 9,   /* a span of UTF-8 bytes */
  OW_VALUE_INTS = 32,    /* a span of int64_t */
  OW_VALUE_FLOATS = 33,  /* a span of double */
  OW_VALUE_TENSORS = 34, /* a span of OwTensor */
  OW_VALUE_DYNAMIC = 35, /* a result to allocate; v_int is its number among the results */
  OW_VALUE_CSR = 36,     /* v_tensor points to OW_CSR_PARTS tensors */
  OW_VALUE_BOOLS = 37,   /* a span of bytes that are 0 or 1 */
  OW_VALUE_STRINGS = 38  /* a span of OwSpan, each of UTF-8 bytes */
};

/* The `ndim` of a None in a list of tensors. */
enum { OW_ABSENT_RANK = -1 };

/* A CSR matrix. The first tensor holds only its shape. */
enum { OW_CSR_MATRIX, OW_CSR_CROWS, OW_CSR_COLS, OW_CSR_VALUES, OW_CSR_PARTS };

/* An argument or a result. Its size, layout and kinds below 32 are those of TVM-FFI's TVMFFIAny. */
typedef struct {
  int32_t kind;
  uint32_t zero;
  union {
    int64_t v_int;
    double v_float;
    const OwTensor* v_tensor;
    const OwSpan* v_span;
  };
} OwValue;

typedef struct OwCall OwCall;
typedef struct OwProgram OwProgram; /* in program.h */

/* What the runtime does for a kernel. Any thread may call these until the kernel returns. */
typedef struct {
  uint32_t abi_version;
  uint32_t size;
  /* Calls `body` on disjoint ranges that cover [0, n), and returns when all are done. */
  void (*parallel_for)(OwCall* call, int64_t n, int64_t grain,
                       void (*body)(void* state, int64_t begin, int64_t end), void* state);
  /* Memory on the call's device, 64-byte aligned, valid until the kernel returns and for the work
   * it has queued on the stream. NULL means that the call has failed: return at once. */
  void* (*scratch)(OwCall* call, uint64_t bytes);
  /* Allocates an OW_VALUE_DYNAMIC result. For a CSR matrix it takes the number of entries, and
   * returns OW_CSR_PARTS tensors. NULL as for `scratch`. */
  const OwTensor* (*allocate)(OwCall* call, int64_t result, const int64_t* sizes, int32_t count);
  /* Fails the call. The first failure is the one raised. `file` may be NULL. */
  void (*fail)(OwCall* call, const char* file, int32_t line, const char* message);
  void (*log)(OwCall* call, int32_t level, const char* file, int32_t line, const char* message);
  /* Runs a recorded program on the call's device. Anything but 0 means that the call has failed. */
  int32_t (*launch)(OwCall* call, const OwProgram* program);
} OwHost;

struct OwCall {
  uint32_t abi_version;
  uint32_t size;
  const OwHost* host;
  OwValue* values; /* the arguments except `dtype[U]` attributes, then the results */
  int32_t value_count;
  int32_t combination; /* which of the declared combinations of types, in declared order */
  OwDevice device;
  void* stream;
  const char* target;
  int32_t log_level;
  union {
    int32_t program_version; /* the latest that `launch` runs on this device. 0 stands for 1 */
    int32_t reserved;
  };
};

/* One OW_KERNEL. It is constant data, so a build reads it from the library without running it. */
typedef struct {
  uint32_t abi_version;
  uint32_t size;
  void (*run)(OwCall* call); /* may throw: only the library's own `invoke` calls it */
  uint64_t signature;        /* a hash of the C++ signature and the combinations of types */
  uint32_t line;
  uint32_t cpu_level; /* the x86-64 level that the compiler was allowed to use, else 0 */
  struct OwCombinations {
    uint8_t bits[OW_MAX_COMBINATIONS / 8];
  } combinations;
  char op[128];
  char file[368];   /* where OW_KERNEL is written */
  char source[368]; /* the source file that was compiled */
} OwKernel;

typedef struct {
  uint32_t abi_version;
  uint32_t size;
  const OwKernel* kernels;
  const OwKernel* kernels_end;
  /* Runs a kernel. Failures are reported through OwHost::fail, and nothing is thrown. */
  void (*invoke)(const OwKernel* kernel, OwCall* call);
} OwLibrary;

/* The only symbol that an op library exports. */
const OwLibrary* opwright_library(void);

#ifdef __cplusplus
}
static_assert(sizeof(OwTensor) == 48 && offsetof(OwTensor, shape) == 24);
static_assert(sizeof(OwValue) == 16 && offsetof(OwValue, v_int) == 8);
static_assert(offsetof(OwHost, parallel_for) == 8 && offsetof(OwHost, log) == 40);
static_assert(offsetof(OwCall, values) == 16 && offsetof(OwCall, log_level) == 56);
static_assert(sizeof(OwKernel) == 1024 && offsetof(OwKernel, op) == 160);
static_assert(offsetof(OwLibrary, kernels) == 8 && offsetof(OwLibrary, invoke) == 24);
#endif

#endif /* OPWRIGHT_ABI_H_ */
