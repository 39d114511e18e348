// What a kernel can ask of the runtime: threads, the stream, scratch memory, errors and logs.
#ifndef OPWRIGHT_CONTEXT_H_
#define OPWRIGHT_CONTEXT_H_

#include <opwright/abi.h>
#include <opwright/detail/config.h>
#include <opwright/detail/failure.h>

#include <exception>
#include <string_view>

struct CUstream_st;   // cudaStream_t points to this
struct ihipStream_t;  // and hipStream_t to this

namespace ow {
namespace detail {

#ifdef OW_HIP
using Stream = ihipStream_t*;
#else
using Stream = CUstream_st*;
#endif

// The call that this thread is working for. OW_LOG takes no context, and finds it here.
extern __thread OwCall* current_call;

template <class... Parts>
OW_FN char Mention(const Parts&...) {
  return 0;
}

inline bool IsLogged(int level) { return current_call && current_call->log_level >= level; }

template <class... Parts>
void Log(int level, const char* file, int line, const Parts&... parts) {
  current_call->host->log(current_call, level, file, line, Message(parts...).text());
}

#ifdef __HIP__
// hipcc checks device functions while it compiles for the host. It never calls these.
__attribute__((device)) bool IsLogged(int);
template <class... Parts>
__attribute__((device)) void Log(int, const char*, int, const Parts&...) {}
template <class... Parts>
__attribute__((device)) void Fail(const char*, int, const char*, Parts...) {}
#endif

template <class Fn>
struct Loop {
  OwCall* call;
  Fn& body;
  bool failed;
  std::exception_ptr error;

  static void Run(void* state, int64_t begin, int64_t end) {
    Loop& loop = *static_cast<Loop*>(state);
    if (__atomic_load_n(&loop.failed, __ATOMIC_RELAXED)) return;
    OwCall* const outer = current_call;
    current_call = loop.call;
    try {
      loop.body(begin, end);
    } catch (...) {
      if (!__atomic_exchange_n(&loop.failed, true, __ATOMIC_RELAXED))
        loop.error = std::current_exception();
    }
    current_call = outer;
  }
};

}  // namespace detail

class Context {
 public:
  explicit Context(OwCall* call) : call_(call) {}

  // Calls fn(begin, end) on disjoint ranges that cover [0, n). Work is split only into ranges of at
  // least `grain`. The first exception that fn throws is thrown again here, once all have ended.
  template <class Fn>
  void parallel_for(int64_t n, int64_t grain, Fn&& fn) const {
    if (n <= 0) return;
    detail::Loop<Fn> loop{call_, fn, false, nullptr};
    call_->host->parallel_for(call_, n, grain, &detail::Loop<Fn>::Run, &loop);
    if (loop.failed) std::rethrow_exception(loop.error);
  }

  // The framework's current stream on the tensors' device. It is null on the CPU.
  detail::Stream stream() const { return static_cast<detail::Stream>(call_->stream); }

  // Uninitialised room for n elements on the kernel's device, released after the call.
  template <class T>
  T* scratch(int64_t n) const {
    if (n < 0 || n > INT64_MAX / int64_t(sizeof(T))) {
      detail::Fail(nullptr, 0, nullptr, "scratch was asked for ", n, " elements of ", sizeof(T),
                   " bytes");
    }
    void* memory = call_->host->scratch(call_, uint64_t(n) * sizeof(T));
    if (!memory) throw detail::Reported{};
    return static_cast<T*>(memory);
  }

  // The name of the target that was chosen for this call.
  std::string_view target() const { return call_->target; }

  // The call in its C form.
  OwCall* call() const { return call_; }

 private:
  OwCall* call_;
};

}  // namespace ow

// OW_CHECK(condition, parts...) raises opwright.KernelError. OW_LOG(level, parts...) logs if
// OPWRIGHT_LOG is at least `level`. The parts are evaluated only then.
#if !OW_DEVICE_CODE
#define OW_CHECK(condition, ...)                                                         \
  do {                                                                                   \
    if (!(condition)) ::ow::detail::Fail(__FILE__, __LINE__, #condition, ##__VA_ARGS__); \
  } while (false)
#define OW_LOG(level, ...)                                                                        \
  do {                                                                                            \
    if (::ow::detail::IsLogged(level)) ::ow::detail::Log(level, __FILE__, __LINE__, __VA_ARGS__); \
  } while (false)
#else
#ifdef __CUDA_ARCH__
#define OW_DETAIL_TRAP asm volatile("trap;")
#else
#define OW_DETAIL_TRAP __builtin_trap()
#endif
// Device code cannot throw: it prints the condition and traps, which fails a later CUDA call. Nor
// can it log. Both still name their parts, or nvcc would call those unused.
#define OW_CHECK(condition, ...)                                           \
  do {                                                                     \
    if (!(condition)) {                                                    \
      (void)sizeof(::ow::detail::Mention(0, ##__VA_ARGS__));               \
      printf("%s:%d: failed check: %s\n", __FILE__, __LINE__, #condition); \
      OW_DETAIL_TRAP;                                                      \
    }                                                                      \
  } while (false)
#define OW_LOG(level, ...) ((void)sizeof(::ow::detail::Mention((level), __VA_ARGS__)))
#endif

#endif  // OPWRIGHT_CONTEXT_H_
