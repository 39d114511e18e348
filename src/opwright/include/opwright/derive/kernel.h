// How a generated file describes a derived op. src/opwright/build/derive/ writes these tables.
//
// A value is one of a call's OwValues. The forward op is the one that has a portable kernel, and
// each order is derived from the one before it.
#ifndef OPWRIGHT_DERIVE_KERNEL_H_
#define OPWRIGHT_DERIVE_KERNEL_H_

#include <opwright/context.h>
#include <opwright/dtypes.h>
#include <opwright/portable/cpu/loops.h>
#include <opwright/program.h>

namespace ow::derive {

template <class T>
struct Span {
  constexpr Span() = default;
  template <size_t kSize>
  constexpr Span(const T (&items)[kSize]) : data(items), size(kSize) {}

  const T* begin() const { return data; }
  const T* end() const { return data + size; }

  const T* data = nullptr;
  size_t size = 0;
};

// What a value of the forward op is. A `mut` argument is both an input and an output.
enum Traits { kIsInput = 1, kIsOutput = 2, kIsHost = 4, kIsList = 8 };

// Some sizes of a value's shape, as a slice in Python, where an `end` of 0 is left out.
struct Piece {
  int value;
  int begin;
  int end;
};

// Where a derived op finds one value of the forward op.
struct Origin {
  int traits;
  // It has that attribute, a tensor of that shape, or that shape as a list. If it is absent, so is
  // the forward op's. -1 if there is none.
  int value;
  Span<Piece> shape;             // if this has pieces, they give the shape
  Span<opwright::DType> dtypes;  // for each combination of types
};

enum Role {
  kUnused,    // an attribute or a shape
  kValue,     // the parent's tensor. If that is an output, it is only there for its shape
  kSaved,     // the last values of the parent's output
  kIncoming,  // a gradient or a tangent
  kOutgoing,
};

// What one value of an order is to its parent's.
struct Wire {
  Role role;
  int parent;
};

struct Order {
  bool is_forward_mode;
  Span<Wire> wires;
};

// A step on the CPU that has been made ready, and has yet to run.
struct Job {
  const OwProgram* program;
  detail::Body body;
  const void* closure;
};

// The code for one program that the build has seen. With a `job`, `launch` only fills that in.
struct Compiled {
  uint64_t digest;
  void (*launch)(Context& ctx, const OwProgram& program, Job* job);
};

struct Derived {
  const char* forward;
  Span<Origin> origins;
  Span<Order> orders;
  Span<Compiled> compiled;
};

void Run(const Derived& derived, OwCall* call);

// Each library has one file of devices/, which runs the programs that have no code. A GPU takes a
// program as a kernel's parameter, which has 4 KiB.
inline constexpr int kMostInterpretedNodes = 112;
bool InterpretsOnlyMaps();
void Interpret(Context& ctx, const OwProgram& program);

// The CPU runs an `ow::rows` and the sums over its rows that follow in one pass over the memory.
// For other devices it is null.
inline constexpr int kMostJobs = 4;
extern void (*const run_rows_with_sums)(Context& ctx, const Job* jobs, int count);

}  // namespace ow::derive

#endif  // OPWRIGHT_DERIVE_KERNEL_H_
