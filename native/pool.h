// The process's one pool of threads for kernels. None of it touches Python.
#pragma once

#include <cstdint>

namespace opwright {

using LoopBody = void (*)(void* state, int64_t begin, int64_t end);

// How many threads a loop may use, counting the caller's. They start when a loop first needs them.
void SetThreadCount(int count);

// Calls `body` on disjoint ranges of at least `grain` that cover [0, n). The pool serves one loop
// at a time: a nested or concurrent loop runs on its caller's thread.
void ParallelFor(int64_t n, int64_t grain, LoopBody body, void* state);

// A child of fork has none of its parent's threads, and starts a new pool.
void ForgetThreadsAfterFork();

}  // namespace opwright
