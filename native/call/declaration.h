// Reads an op's declaration from what opwright/runtime/plan.py makes of it.
#pragma once

#include <opwright/detail/call/plan.h>

#include "python.h"

namespace opwright {

Plan ReadPlan(PyObject* lowered);

// What it takes to bind a call from Python, beyond the plan.
struct Signature {
  Signature(PyObject* written, const Plan& plan);

  struct Keyword {
    Ref name;
    int place;  // an argument's slot. Then come `out=`, `device=`, and the results' older names
  };

  Ref name;
  Ref text;              // as in "scale(x, factor=2.0)"
  Ref out_keyword;       // a str or None
  int positional_count;  // the arguments after these are keyword-only
  bool elementwise;      // as opwright.frameworks.common.elementwise decides it
  bool ignores_shapes;   // as the manifest says
  std::vector<Keyword> keywords;
  std::vector<Ref> defaults;         // for each argument; null if it has none
  std::vector<Ref> result_subjects;  // for each result: "op: 'name'", to start a message
};

}  // namespace opwright
