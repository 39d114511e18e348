// A stand-in for a GPU: it runs the blocks of a launch in turn, with a fiber for each thread.
// Compile with -DOW_SIMT -include simt.h. A barrier or a shuffle that some thread never reaches is
// an error, and threads run in both orders, so that a missing barrier shows in the results.
#pragma once

#include <ucontext.h>

#include <cstring>
#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <utility>

#define __global__
#define __shared__ static
#define __launch_bounds__(threads)
#define OW_DETAIL_LAUNCH(kernel, blocks, threads, stream, ...) \
  ((void)(stream), ::simt::Launch(blocks, threads, [&] { kernel(__VA_ARGS__); }))

namespace simt {

struct Place {
  unsigned x;
};
enum State { kReady, kAtBarrier, kAtShuffle, kDone };
struct Thread {
  ucontext_t context;
  State state;
  char offered[8], stack[1 << 16];
};

inline Place thread_index, block_index, block_size, grid_size;
inline std::unique_ptr<Thread[]> threads(new Thread[1024]);
inline ucontext_t scheduler;
inline std::exception_ptr error;
inline std::function<void()> body;

inline void Wait(State state) {
  threads[thread_index.x].state = state;
  swapcontext(&threads[thread_index.x].context, &scheduler);
}

inline void Start() {
  try {
    body();
  } catch (...) {
    error = std::current_exception();
  }
  Wait(kDone);
}

inline void Prepare(Thread& thread) {
  getcontext(&thread.context);
  thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
  makecontext(&thread.context, &Start, 0);
  thread.state = kReady;
}

// Lets some threads go on, if all of them wait in the same way.
inline bool Release(unsigned first, unsigned count, State state) {
  for (unsigned i = first; i < first + count; ++i) {
    if (threads[i].state != state) return false;
  }
  for (unsigned i = first; i < first + count; ++i) threads[i].state = kReady;
  return true;
}

// Each warp runs as far as it can before the next one starts.
inline void RunWarp(unsigned first, unsigned count, bool backwards) {
  do {
    for (unsigned i = 0; i < count; ++i) {
      thread_index.x = first + (backwards ? count - 1 - i : i);
      if (threads[thread_index.x].state == kReady)
        swapcontext(&scheduler, &threads[thread_index.x].context);
      if (error) std::rethrow_exception(std::exchange(error, nullptr));
    }
  } while (count == 32 && Release(first, 32, kAtShuffle));
}

inline void RunBlock() {
  static bool backwards = false;
  backwards = !backwards;
  const unsigned size = block_size.x, warps = (size + 31) / 32;
  for (unsigned i = 0; i < size; ++i) Prepare(threads[i]);
  do {
    for (unsigned i = 0; i < warps; ++i) {
      const unsigned first = 32 * (backwards ? warps - 1 - i : i);
      RunWarp(first, size - first < 32 ? size - first : 32, backwards);
    }
  } while (Release(0, size, kAtBarrier));
  if (!Release(0, size, kDone))
    throw std::logic_error("not every thread reached a barrier or a shuffle");
}

inline void Launch(unsigned blocks, unsigned size, std::function<void()> kernel) {
  if (blocks < 1 || size < 1 || size > 1024) throw std::logic_error("a GPU refuses this launch");
  body = std::move(kernel);
  grid_size.x = blocks, block_size.x = size;
  for (block_index.x = 0; block_index.x < blocks; ++block_index.x) RunBlock();
}

}  // namespace simt

#define threadIdx ::simt::thread_index
#define blockIdx ::simt::block_index
#define blockDim ::simt::block_size
#define gridDim ::simt::grid_size

inline void __syncthreads() { simt::Wait(simt::kAtBarrier); }

template <class T>
T __shfl_xor_sync(unsigned, T value, int distance) {
  std::memcpy(simt::threads[threadIdx.x].offered, &value, sizeof value);
  simt::Wait(simt::kAtShuffle);
  std::memcpy(&value, simt::threads[threadIdx.x ^ distance].offered, sizeof value);
  simt::Wait(simt::kAtShuffle);
  return value;
}

template <class T>
void atomicAdd(T* to, T value) {
  *to += value;
}
