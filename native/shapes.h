// Types and shapes on the call path: the twin of opwright/schema/solver.py, which words the errors.
#pragma once

#include "plan.h"

namespace opwright {

// The first declared combination of types that the arguments in `slots` agree with, or -1.
int SolveTypes(const Plan& plan, const Value* slots);

// Checks the arguments' shapes and conditions, and binds the names of sizes in `slots`. Gives each
// result its shape, with -1 for a `?` size, or leaves it unknown if there is no tensor. False
// rejects.
bool SolveShapes(const Plan& plan, Value* slots, Value* shapes, Arena& arena);

}  // namespace opwright
