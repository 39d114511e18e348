// The runtime of an exported module: it chooses a library beside it, and serves the kernel.
#ifndef OPWRIGHT_DETAIL_TVM_FFI_HOST_H_
#define OPWRIGHT_DETAIL_TVM_FFI_HOST_H_

#include <dlfcn.h>
#include <opwright/detail/tvm_ffi/values.h>
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cstdio>
#include <mutex>

namespace ow::tvm {

struct Candidate {
  const char *file, *target;
  int record;
  std::vector<int> combinations;
  int level;
  std::vector<int> gpus;  // those that it runs on, as in 86. None for a CPU's
  int driver;             // the oldest, as cuDriverGetVersion gives it
  mutable const OwLibrary* library = nullptr;
};

// From a library that the process has loaded, so that this one need not be linked against it.
template <class Function>
Function* Find(const char* library, const char* name) {
  void* const handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  void* const found = dlsym(handle ? handle : RTLD_DEFAULT, name);
  if (!found)
    throw Refusal{"RuntimeError", std::string(library) + " is not loaded, or has no " + name};
  return reinterpret_cast<Function*>(found);
}

#define OW_TVM_CUDA(name, ...) ::ow::tvm::Cuda([] {}, name, __VA_ARGS__)
template <class Site, class... Args>
void Cuda(Site, const char* name, Args... args) {
  static auto* const function = Find<int(Args...)>("libcuda.so.1", name);
  if (const int error = function(args...))
    throw Refusal{"RuntimeError", std::string(name) + " gave CUDA error " + std::to_string(error)};
}

inline int CpuLevel() {
#ifdef __x86_64__
#define OW_TVM_HAS(feature) __builtin_cpu_supports(feature)
  if (!OW_TVM_HAS("sse4.2") || !OW_TVM_HAS("popcnt") || !OW_TVM_HAS("ssse3")) return 1;
  if (!OW_TVM_HAS("avx2") || !OW_TVM_HAS("fma") || !OW_TVM_HAS("bmi") || !OW_TVM_HAS("bmi2"))
    return 2;
  return 3 + (OW_TVM_HAS("avx512f") && OW_TVM_HAS("avx512bw") && OW_TVM_HAS("avx512cd") &&
              OW_TVM_HAS("avx512dq") && OW_TVM_HAS("avx512vl"));
#else
  return 0;
#endif
}

class Host : OwCall {
 public:
  Host(OwDevice where, int chosen_types, std::vector<OwValue>& given)
      : OwCall{OW_ABI_VERSION,
               sizeof(OwCall),
               &kServices,
               given.data(),
               int32_t(given.size()),
               chosen_types,
               where,
               nullptr,
               "",
               0,
               0} {}

  void Run(const std::vector<Candidate>& candidates) {
    int gpu = 0, driver = 0, handle = 0, minor = 0;
    const bool on_gpu = device.type == OW_DEVICE_CUDA;
    if (on_gpu) {
      OW_TVM_CUDA("cuDriverGetVersion", &driver);
      OW_TVM_CUDA("cuDeviceGet", &handle, device.id);
      OW_TVM_CUDA("cuDeviceGetAttribute", &gpu, 75, handle);
      OW_TVM_CUDA("cuDeviceGetAttribute", &minor, 76, handle);
      gpu = 10 * gpu + minor;
    }
    const auto has = [](const std::vector<int>& all, int one) {
      return std::find(all.begin(), all.end(), one) != all.end();
    };
    const auto best = std::find_if(candidates.begin(), candidates.end(), [&](const Candidate& one) {
      return has(one.combinations, combination) &&
             (on_gpu ? has(one.gpus, gpu) && driver >= one.driver
                     : device.type == OW_DEVICE_CPU && !one.driver && one.level <= CpuLevel());
    });
    if (best == candidates.end()) {
      throw Refusal{"RuntimeError", "there is no code for these dtypes on " +
                                        (on_gpu ? "sm_" + std::to_string(gpu) + " with this driver"
                                                : "this device") +
                                        ". Export it again with a target for that."};
    }
    const OwLibrary& library = Load(*best);
    target = best->target;
    void* context = nullptr;
    if (on_gpu) {
      static auto* const stream_of = Find<void*(int, int)>("libtvm_ffi.so", "TVMFFIEnvGetStream");
      stream = stream_of(device.type, device.id);
      OW_TVM_CUDA("cuDevicePrimaryCtxRetain", &context, handle);
      OW_TVM_CUDA("cuCtxPushCurrent_v2", context);
    }
    kernel_ = library.kernels + best->record;
    library.invoke(kernel_, this);
    for (void* memory : scratch_)
      on_gpu ? OW_TVM_CUDA("cuMemFreeAsync", memory, stream) : free(memory);
    if (on_gpu) OW_TVM_CUDA("cuCtxPopCurrent_v2", &context);
    if (!failure_.empty()) throw Refusal{"RuntimeError", failure_};
  }

 private:
  static const OwLibrary& Load(const Candidate& candidate) {
    if (const auto* known = __atomic_load_n(&candidate.library, __ATOMIC_ACQUIRE)) return *known;
    void* const handle = dlopen((kFolder + candidate.file).c_str(), RTLD_NOW);
    void* const entry = handle ? dlsym(handle, "opwright_library") : nullptr;
    if (!entry) throw Refusal{"RuntimeError", dlerror() + std::string(". Copy the whole folder.")};
    const OwLibrary* const library = reinterpret_cast<decltype(&opwright_library)>(entry)();
    __atomic_store_n(&candidate.library, library, __ATOMIC_RELEASE);
    return *library;
  }

  // There is no pool, so a thread is started only for many grains of work.
  static void Loop(OwCall*, int64_t n, int64_t grain, void (*body)(void*, int64_t, int64_t),
                   void* state) {
    cpu_set_t cores;
    int64_t count = n / std::max<int64_t>(grain, 1) / 16;
    if (count < 2 || sched_getaffinity(0, sizeof cores, &cores) != 0) return body(state, 0, n);
    count = std::min<int64_t>(count, CPU_COUNT(&cores));
    std::atomic<int64_t> next{0};
    auto work = [&] {
      for (int64_t i; (i = next++) < count;)
        body(state, n / count * i, i + 1 < count ? n / count * (i + 1) : n);
    };
    const auto start = [](void* given) -> void* {
      return (*static_cast<decltype(work)*>(given))(), nullptr;
    };
    std::vector<pthread_t> threads;
    for (pthread_t one;
         int64_t(threads.size()) + 1 < count && !pthread_create(&one, nullptr, start, &work);)
      threads.push_back(one);
    work();
    for (const pthread_t one : threads) pthread_join(one, nullptr);
  }

  static void* Scratch(OwCall* call, uint64_t bytes) {
    Host& self = *static_cast<Host*>(call);
    void* memory = nullptr;
    try {
      if (self.device.type == OW_DEVICE_CPU)
        memory = aligned_alloc(64, bytes / 64 * 64 + 64);
      else
        OW_TVM_CUDA("cuMemAllocAsync", &memory, size_t(bytes + 1), self.stream);
    } catch (const Refusal& refusal) {
      Fail(call, nullptr, 0, refusal.message.c_str());
    }
    if (!memory) return Fail(call, nullptr, 0, "there is no room for scratch memory"), nullptr;
    const std::lock_guard lock(self.mutex_);
    return self.scratch_.emplace_back(memory);
  }

  static void Fail(OwCall* call, const char* file, int32_t line, const char* message) {
    Host& self = *static_cast<Host*>(call);
    const std::lock_guard lock(self.mutex_);
    if (!self.failure_.empty()) return;
    self.failure_ = std::string(file ? file : self.kernel_->file) + ":" +
                    std::to_string(file ? line : int32_t(self.kernel_->line)) + ": on " +
                    self.target + ": " + message;
  }

  static void Log(OwCall*, int32_t, const char* file, int32_t line, const char* message) {
    fprintf(stderr, "%s:%d: %s\n", file, line, message);
  }

  // It is found as the module loads, since the working folder may change.
  static std::string Folder() {
    Dl_info own{};
    dladdr(reinterpret_cast<void*>(&Folder), &own);
    char* const real = realpath(own.dli_fname, nullptr);
    const std::string path = real ? real : own.dli_fname;
    free(real);
    return path.substr(0, path.rfind('/') + 1);
  }

  static inline const std::string kFolder = Folder();
  static constexpr OwHost kServices = {OW_ABI_VERSION, sizeof(OwHost), &Loop, &Scratch,
                                       nullptr,        &Fail,          &Log,  nullptr};

  const OwKernel* kernel_ = nullptr;
  std::mutex mutex_;
  std::vector<void*> scratch_;
  std::string failure_;
};

}  // namespace ow::tvm

#endif  // OPWRIGHT_DETAIL_TVM_FFI_HOST_H_
