// The runtime of a replayed call as a program of its own. It runs on one thread, without Python.
// The generated call.h has the call, and may use all that is above its #include.
#include <opwright/detail/library.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <vector>

using Sizes = std::vector<int64_t>;

// A size of -1 is for the kernel to give.
struct Pending {
  Sizes shape;
  OwDataType dtype;
  OwDataType index;  // a dense result's index has no bits
};

template <class T>
static T* Kept(std::vector<T> items) {
  return (new std::vector<T>(std::move(items)))->data();
}

// A block of just the right size, so that a sanitizer or valgrind sees an overrun.
static void* Block(size_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, 256, bytes) != 0) {
    perror("replay");
    exit(1);
  }
  return memory;
}

static OwTensor Fresh(OwDataType dtype, Sizes shape) {
  Sizes strides(shape.size());
  int64_t count = 1;
  for (int axis = int(shape.size()) - 1; axis >= 0; --axis) {
    strides[axis] = count;
    count *= shape[axis];
  }
  return {Block(size_t(count) * dtype.bits * dtype.lanes / 8),
          {OW_DEVICE_CPU, 0},
          int32_t(shape.size()),
          dtype,
          Kept(shape),
          Kept(strides),
          0};
}

extern "C" const char recorded[];

[[maybe_unused]] static OwTensor Given(OwDataType dtype, Sizes shape, Sizes strides, size_t at,
                                       size_t bytes, size_t start) {
  char* const memory = static_cast<char*>(memcpy(Block(bytes), recorded + at, bytes));
  return {memory + start,
          {OW_DEVICE_CPU, 0},
          int32_t(shape.size()),
          dtype,
          Kept(shape),
          Kept(strides),
          0};
}

template <class T>
static OwValue Value(int32_t kind, T payload) {
  OwValue value{};
  value.kind = kind;
  memcpy(&value.v_int, &payload, sizeof payload);
  return value;
}

template <class T>
static OwValue Span(int32_t kind, std::vector<T> items) {
  return Value(kind, new OwSpan{Kept(items), items.size()});
}

#include "call.h"

static bool failed = false;

static const OwTensor* Allocate(OwCall*, int64_t result, const int64_t* sizes, int32_t count) {
  Pending wanted = kPending[size_t(result)];
  if (wanted.index.bits) {
    OwTensor matrix = Fresh({}, wanted.shape);
    matrix.dtype = wanted.dtype;
    return Kept<OwTensor>({matrix, Fresh(wanted.index, {wanted.shape[0] + 1}),
                           Fresh(wanted.index, {*sizes}), Fresh(wanted.dtype, {*sizes})});
  }
  const bool whole = size_t(count) == wanted.shape.size();
  int32_t next = 0;
  for (int64_t& size : wanted.shape) {
    if (next < count && (whole || size < 0)) size = sizes[next++];
  }
  return new OwTensor(Fresh(wanted.dtype, wanted.shape));
}

static void Say(OwCall*, int32_t, const char* file, int32_t line, const char* message) {
  fprintf(stderr, "%s:%d: %s\n", file ? file : kName, line, message);
}

static const OwHost kHost = {
    OW_ABI_VERSION,
    sizeof(OwHost),
    [](OwCall*, int64_t n, int64_t, void (*body)(void*, int64_t, int64_t), void* state) {
      body(state, 0, n);
    },
    [](OwCall*, uint64_t bytes) { return Block(bytes); },
    &Allocate,
    [](OwCall* call, const char* file, int32_t line, const char* message) {
      failed = true;
      Say(call, 0, file, line, message);
    },
    &Say,
    nullptr,
};

int main() {
  const opwright::OpenedLibrary library = opwright::OpenLibrary(kLibrary);
  if (!library.table) {
    fprintf(stderr, "%s\n", library.error.c_str());
    return 1;
  }
  const bool exists = size_t(kRecord) < library.kernels.size();
  const OwKernel* const kernel = exists ? library.kernels[kRecord] : nullptr;
  if (!kernel || kernel->signature != kSignature || strcmp(kernel->op, kOp) != 0) {
    fprintf(stderr, "%s has changed. Run opwright replay again.\n", kLibrary);
    return 1;
  }
  std::vector<OwValue> values = Values();
  OwCall call = {OW_ABI_VERSION,
                 sizeof(OwCall),
                 &kHost,
                 values.data(),
                 int32_t(values.size()),
                 kCombination,
                 {OW_DEVICE_CPU, 0},
                 nullptr,
                 kTarget,
                 3,
                 0};
  library.table->invoke(kernel, &call);
  printf("%s %s on %s\n", kName, failed ? "failed" : "returned", kTarget);
  return failed;
}

extern "C" const char* __asan_default_options() { return "detect_leaks=0"; }
