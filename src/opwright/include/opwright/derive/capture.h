// Runs the host code of a portable kernel on tensors that have no memory, and notes its steps.
#ifndef OPWRIGHT_DERIVE_CAPTURE_H_
#define OPWRIGHT_DERIVE_CAPTURE_H_

#include <opwright/derive/function.h>

namespace ow::derive {

struct TensorType {
  DType dtype;
  int ndim;
  int64_t shape[OW_MAX_RANK];
  void* host_data;  // of a `host` tensor
};

// A value of the forward op.
struct Given {
  int traits;
  OwValue value;  // for tensors, only its kind counts
  std::vector<TensorType> tensors;
};

class Capture {
 public:
  Capture(const char* op, int combination, const char* target, const std::vector<Given>& values);

  // It is equal for two calls that differ at most in their constants and their data.
  const Sizes& structure() const { return words_; }
  const std::vector<OwConstant>& constants() const { return constants_; }
  Function AsFunction() const;

 private:
  struct Call;
  struct Memory {
    char* start;
    int64_t bytes;
  };

  char* Reserve(int64_t bytes, void* host_data = nullptr);
  void Note(const OwProgram& program);

  const std::vector<Given>& values_;
  std::vector<Memory> memory_;  // by buffer
  Sizes words_;                 // the steps, and then the size of each buffer
  int step_count_ = 0;
  std::vector<OwConstant> constants_;
};

}  // namespace ow::derive

#endif  // OPWRIGHT_DERIVE_CAPTURE_H_
