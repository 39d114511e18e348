// A call as its kernel sees it: the packed values, and the services of abi.h's OwHost.
#ifndef OPWRIGHT_DETAIL_CALL_HOST_H_
#define OPWRIGHT_DETAIL_CALL_HOST_H_

#include <opwright/detail/call/call.h>
#include <opwright/detail/call/scratch.h>

#include <atomic>
#include <mutex>

namespace opwright {

using LoopBody = void (*)(void* state, int64_t begin, int64_t end);

inline const OwTensor* PackCsr(const Tensor& matrix, Arena& arena) {
  OwTensor* const views = arena.Array<OwTensor>(OW_CSR_PARTS);
  views[OW_CSR_MATRIX] = matrix.view;
  views[OW_CSR_CROWS] = matrix.parts[0].view;
  views[OW_CSR_COLS] = matrix.parts[1].view;
  views[OW_CSR_VALUES] = matrix.parts[2].view;
  return views;
}

inline OwValue Pack(const Param& param, const Value& value, Arena& arena) {
  OwValue packed{};
  const auto set_span = [&](int32_t kind, const void* data) {
    packed.kind = kind;
    packed.v_span = arena.Copy(OwSpan{data, size_t(value.size)});
  };
  switch (value.tag) {
    case Value::kTensor:
      packed.kind = param.csr ? OW_VALUE_CSR : OW_VALUE_TENSOR;
      packed.v_tensor = param.csr ? PackCsr(*value.tensors, arena) : &value.tensors->view;
      break;
    case Value::kTensors: {
      OwTensor* const views = arena.Array<OwTensor>(value.size);
      for (int64_t i = 0; i < value.size; ++i) views[i] = value.tensors[i].view;
      set_span(OW_VALUE_TENSORS, views);
      break;
    }
    case Value::kInt:
      packed.kind = param.kind == Kind::kBool ? OW_VALUE_BOOL : OW_VALUE_INT;
      packed.v_int = value.integer;
      break;
    case Value::kFloat:
      packed.kind = OW_VALUE_FLOAT;
      packed.v_float = value.real;
      break;
    case Value::kString: set_span(OW_VALUE_STRING, value.text); break;
    case Value::kStrings: set_span(OW_VALUE_STRINGS, value.strings); break;
    case Value::kInts:
      if (param.kind == Kind::kBools) {
        bool* const flags = arena.Array<bool>(value.size);
        std::copy_n(value.ints, value.size, flags);
        set_span(OW_VALUE_BOOLS, flags);
      } else {
        set_span(OW_VALUE_INTS, value.ints);
      }
      break;
    case Value::kFloats: set_span(OW_VALUE_FLOATS, value.floats); break;
    default: break;  // it is absent
  }
  return packed;
}

// Each front derives from it. A kernel may ask for any service from any thread.
class Host : public OwCall {
 public:
  Host(const Host&) = delete;

  // Where a number result is, once the kernel has returned.
  const OwValue* packed_results() const {
    return values + value_count - call_.plan().results.size();
  }

 protected:
  struct Failure {
    std::string file;
    int line;
    std::string message;
  };

  // The call's results have been allocated. `services` comes from Services.
  Host(Call& call, const OwKernel& kernel, const char* target_name, const OwHost& services)
      : OwCall{}, call_(call), kernel_(kernel) {
    abi_version = OW_ABI_VERSION;
    size = sizeof(OwCall);
    host = &services;
    combination = call.combination();
    device = call.device();
    target = target_name;
    PackValues();
  }

  ~Host() {
    for (void* memory : host_scratch_) std::free(memory);
  }

  virtual void ParallelFor(int64_t n, int64_t grain, LoopBody body, void* state) = 0;
  virtual void Log(int level, const char* file, int line, const char* message) = 0;

  // These two return null once they have failed the call.
  virtual void* DeviceScratch(uint64_t bytes) = 0;
  virtual const OwTensor* AllocateResult(int, const int64_t*, int) {
    Fail("this caller cannot allocate a result");
    return nullptr;
  }

  virtual void FailForLackOfScratch(const std::string& message) { Fail(message); }

  // `launch` may be null. It is no method, since it is also given calls that wrap this one.
  static constexpr OwHost Services(decltype(OwHost::launch) launch) {
    return {
        OW_ABI_VERSION,
        sizeof(OwHost),
        [](OwCall* call, int64_t n, int64_t grain, LoopBody body, void* state) {
          Of(call).ParallelFor(n, grain, body, state);
        },
        [](OwCall* call, uint64_t bytes) { return Of(call).Scratch(bytes); },
        [](OwCall* call, int64_t result, const int64_t* sizes, int32_t count) {
          return Of(call).AllocateResult(int(result), sizes, count);
        },
        [](OwCall* call, const char* file, int32_t line, const char* message) {
          Of(call).Fail(message, file, line);
        },
        [](OwCall* call, int32_t level, const char* file, int32_t line, const char* message) {
          Of(call).Log(level, file, line, message);
        },
        launch,
    };
  }

  // Only the first failure is reported. True if that is the caller's, which must then keep it.
  bool ClaimFailure() { return !failed_.exchange(true); }
  bool failed() const { return failed_; }

  // Without a file, it blames the line of the kernel's OW_KERNEL.
  void Fail(const std::string& message, const char* file = nullptr, int line = 0) {
    if (!ClaimFailure()) return;
    failure_ = file && *file ? Failure{file, line, message}
                             : Failure{kernel_.file, int(kernel_.line), message};
  }

  Call& call_;
  const OwKernel& kernel_;
  std::optional<Failure> failure_;  // what Fail kept. Read it after the kernel has returned
  std::mutex mutex_;                // never held while waiting for Python's GIL

 private:
  static Host& Of(OwCall* call) { return *static_cast<Host*>(call); }

  void PackValues() {
    const Plan& plan = call_.plan();
    Arena& arena = call_.arena();
    values = arena.Array<OwValue>(plan.args.size() + plan.results.size());
    OwValue* next = values;
    int number = 0;
    for (const Param& arg : plan.args) {
      if (arg.kind != Kind::kDType) *next++ = Pack(arg, call_.argument(number), arena);
      ++number;
    }
    number = 0;
    for (const Param& result : plan.results) {
      *next = Pack(result, call_.result(number), arena);
      if (result.sized_by_kernel() && call_.result_shape(number).known()) {
        next->kind = OW_VALUE_DYNAMIC;
        next->v_int = number;
      }
      ++next;
      ++number;
    }
    value_count = int32_t(next - values);
  }

  void* Scratch(uint64_t bytes) {
    if (device != kCpu) return DeviceScratch(bytes);
    void* const memory = HostScratch(bytes);
    if (!memory) {
      FailForLackOfScratch("there is no room for " + std::to_string(bytes) +
                           " bytes of scratch memory");
      return nullptr;
    }
    const std::lock_guard lock(mutex_);
    return host_scratch_.emplace_back(memory);
  }

  std::atomic<bool> failed_{false};
  std::vector<void*> host_scratch_;  // guarded by the mutex
};

}  // namespace opwright

#endif  // OPWRIGHT_DETAIL_CALL_HOST_H_
