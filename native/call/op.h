// The state behind one op's Python function. It lives as long as the process, as its libraries do.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <string>

#include "call/declaration.h"

namespace opwright {

// The kernel that runs for one device and combination of types.
struct Choice {
  const OwLibrary* library;
  const OwKernel* kernel;
  std::string target;
  bool on_host;  // the device has no kernel, and the CPU's takes its place
  bool watched;  // something is to be done around each call
  int log_level;
  std::string name;    // the op, with its module
  std::string source;  // the kernel's file and line
  std::string path;    // of its library
  std::string notes;   // members of a JSON object, for a recording
};

struct Op {
  // Reads the declaration, on the first call.
  const Plan& Load() { return declaration_ ? declaration_->plan : LoadFirst(); }
  const Signature& signature() const { return declaration_->signature; }  // once it is loaded

  // Asks `bound` once, and again after `generation` has changed.
  const Choice& Choose(OwDevice device, int combination) {
    if (seen_generation_ == generation.load(std::memory_order_relaxed)) {
      for (const Chosen& chosen : chosen_) {
        if (chosen.combination == combination && chosen.device == device) return *chosen.choice;
      }
    }
    return Resolve(device, combination);
  }

  // What records this op's calls in one framework's autograd.
  struct Recorder {
    PyObject* adapter;
    Ref function;
    // If this is set, the call module applies the node itself, and saves these slots.
    Ref apply;
    std::vector<int> saved;
    bool is_paddles;  // or else it is torch's
  };
  const Recorder& RecorderFor(PyObject* adapter);

  static inline std::atomic<uint64_t> generation{0};

  std::string name;
  std::string doc;
  PyMethodDef definition;
  PyMethodDef definition_by_position;
  Ref loader;    // takes the op's name, and returns `bound`
  Ref bound;     // an opwright.runtime.op.BoundOp
  Ref function;  // what users call

 private:
  struct Chosen {
    OwDevice device;
    int combination;
    const Choice* choice;
  };

  struct Declaration {
    explicit Declaration(PyObject* written)
        : plan(ReadPlan(Attribute(written, "core"))), signature(written, plan) {}
    Plan plan;
    Signature signature;
  };

  const Plan& LoadFirst();
  const Choice& Resolve(OwDevice device, int combination);

  std::unique_ptr<const Declaration> declaration_;
  std::deque<Choice> choices_;  // only grows: a running call may point into it
  std::vector<Chosen> chosen_;
  uint64_t seen_generation_ = 0;
  std::deque<Recorder> recorders_;
};

// The op behind a function that `make_op` made, or null for any other object.
Op* OpOf(PyObject* function);

}  // namespace opwright
