// Paddle's node for a PyLayer differs from its other nodes in four ways:
//
// - It drops its context once it has run, even under retain_graph.
// - It is never marked as spent, so a second backward pass reads that null pointer.
// - It calls the hooks of its results, but ignores the gradients that they return.
// - It fails if it is given a gradient that `paddle.grad` does not need, and does not say which.
//
// So each of our nodes gets a copy of its class's virtual table, with three methods replaced.
#include "graph/py_layer_node.h"

#include <vector>

namespace opwright {
namespace {

// Stand-ins for what Paddle's methods return. The destructors make them travel as the real types
// do, in memory that the caller provides.

// A small_vector of vectors of tensors, which has 376 bytes.
struct Gradients {
  Gradients(const Gradients&) = delete;
  ~Gradients();
  alignas(8) char storage[512];
};

// The same, in memory of Paddle's that is only passed on.
struct ReturnedGradients {
  ReturnedGradients(const ReturnedGradients&) = delete;
  ~ReturnedGradients() {}
};

// A shared_ptr, whose count is never changed here.
struct SharedNode {
  ~SharedNode() {}
  void* node;
  void* control_block;
};

// A vector of GradSlotMeta, each of which starts with its flag `stop_gradient`.
struct InputEdges {
  const bool* first;
  const void* end;
  const void* capacity;
};

// The start of a small_vector of those, with one for each input.
struct Edges {
  const InputEdges* inputs;
};

// Nodes may outlive this module, so nothing here is freed.
struct {
  void* const* paddle_methods;
  void* const* our_methods;  // null if the layout is not known
  ReturnedGradients (*run)(void* node, void* gradients, bool create_graph, bool is_new_grad);
  SharedNode (*copy)(void* node);
  Gradients (*apply_hooks)(void* node, void* gradients);
  void (*destroy_gradients)(Gradients*);
  const Edges& (*edges)(void* node);
  int64_t node_offset;
  int64_t context_offset;
  int64_t spent_offset;
  int64_t first_hook_offset;
  int64_t no_hook_offset;
  PyObject* spare_context;
} layout;

thread_local void* running_node;

Gradients::~Gradients() { layout.destroy_gradients(this); }

template <class T>
T& MemberAt(void* object, int64_t offset) {
  return *reinterpret_cast<T*>(static_cast<char*>(object) + offset);
}

void Override(void* node) {
  void* const*& methods = MemberAt<void* const*>(node, 0);
  if (methods == layout.paddle_methods) methods = layout.our_methods;
}

// Holds the GIL, and gives a node its context back if it drops that meanwhile.
class ContextKeeper {
 public:
  explicit ContextKeeper(void* node) : member_(MemberAt<PyObject*>(node, layout.context_offset)) {
    TakeGil([&] { gil_ = PyGILState_Ensure(); });
    context_ = Py_NewRef(member_);
  }
  ContextKeeper(const ContextKeeper&) = delete;
  ~ContextKeeper() {
    if (member_) {
      Py_DECREF(context_);
    } else {
      member_ = context_;
    }
    PyGILState_Release(gil_);
  }

 private:
  PyObject*& member_;
  PyObject* context_;
  PyGILState_STATE gil_;
};

void*& FirstHook(void* node) { return MemberAt<void*>(node, layout.first_hook_offset); }
void* NoHook(void* node) { return &MemberAt<char>(node, layout.no_hook_offset); }

// While it lives, a loop over the node's hooks ends at once.
class HookHider {
 public:
  explicit HookHider(void* node)
      : node_(node), first_(std::exchange(FirstHook(node), NoHook(node))) {}
  HookHider(const HookHider&) = delete;
  ~HookHider() { FirstHook(node_) = first_; }

 private:
  void* const node_;
  void* const first_;
};

// In place of operator().
ReturnedGradients Run(void* node, void* gradients, bool create_graph, bool is_new_grad) {
  const ContextKeeper keeper(node);
  const auto run = [&](void* given) {
    running_node = node;
    return layout.run(node, given, create_graph, is_new_grad);
  };
  if (FirstHook(node) == NoHook(node)) return run(gradients);
  Gradients hooked = layout.apply_hooks(node, gradients);
  const HookHider hider(node);  // or each would be called twice
  return run(&hooked);
}

// In place of ClearTensorWrappers, which Paddle calls after a node has run, unless the graph is
// retained. It refuses to run a spent node, but `paddle.grad` first copies it with its context.
void Release(void* node) {
  MemberAt<bool>(node, layout.spent_offset) = true;
  WithGil([&] {
    PyObject*& member = MemberAt<PyObject*>(node, layout.context_offset);
    PyObject* const context = std::exchange(member, Py_NewRef(layout.spare_context));
    Py_XDECREF(context);
    return true;
  });
}

// In place of Copy. `paddle.grad` runs copies, and Paddle counts their references to the context
// without the GIL.
SharedNode Copy(void* node) {
  PyGILState_STATE gil;
  TakeGil([&] { gil = PyGILState_Ensure(); });
  const SharedNode copy = layout.copy(node);
  PyGILState_Release(gil);
  Override(copy.node);
  return copy;
}

template <class Function>
void SetFunction(Function*& function, void* address) {
  function = reinterpret_cast<Function*>(address);
}

}  // namespace

void SetNodeLayout(PyObject* found, PyObject* spare_context) {
  const auto number = [&](const char* name) { return AsInt(Attribute(found, name)); };
  const auto address = [&](const char* name) { return reinterpret_cast<void*>(number(name)); };
  layout.spare_context = spare_context;
  layout.node_offset = number("node_offset");
  layout.context_offset = number("context_offset");
  layout.spent_offset = number("spent_offset");
  layout.first_hook_offset = number("first_hook_offset");
  layout.no_hook_offset = number("no_hook_offset");
  SetFunction(layout.apply_hooks, address("apply_hooks"));
  SetFunction(layout.destroy_gradients, address("destroy_gradients"));
  SetFunction(layout.edges, address("edges"));

  constexpr int kHeaderWords = 2;  // before the methods, for dynamic_cast
  void* const* const theirs = static_cast<void* const*>(address("methods"));
  auto* const table =
      new std::vector<void*>(theirs - kHeaderWords, theirs + number("method_count"));
  void** const ours = table->data() + kHeaderWords;
  const auto replace = [&](const char* index, auto* method) {
    return std::exchange(ours[number(index)], reinterpret_cast<void*>(method));
  };
  SetFunction(layout.run, replace("run_index", &Run));
  SetFunction(layout.copy, replace("copy_index", &Copy));
  replace("release_index", &Release);
  layout.paddle_methods = theirs;
  layout.our_methods = ours;
}

void OverrideNodeMethods(PyObject* context) {
  if (!layout.our_methods) return;
  // There is no node if no input needed a gradient.
  if (void* const node = MemberAt<void*>(context, layout.node_offset)) Override(node);
}

bool IsInputNeeded(int64_t input) {
  return !running_node || !*layout.edges(running_node).inputs[input].first;
}

}  // namespace opwright
