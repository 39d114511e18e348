// Makes a PyLayer's node in Paddle's eager graph behave as the nodes of Paddle's own ops do.
#pragma once

#include "python.h"

namespace opwright {

// `found` is a NodeLayout of opwright.frameworks.paddle.node_layout. A spent node is left with
// `spare_context`, which must live for ever.
void SetNodeLayout(PyObject* found, PyObject* spare_context);

// For the node of a context that has just been applied. It does nothing without a layout.
void OverrideNodeMethods(PyObject* context);

// Whether the pass asks for this input's gradient, of the node that this thread last began to run.
// It is true without a layout.
bool IsInputNeeded(int64_t input);

}  // namespace opwright
