// All of `backward: auto` that is the same for every device, as one object. Each part has the same
// containers, which would otherwise be compiled once for each.
#include <opwright/derive/capture.cc>
#include <opwright/derive/function.cc>
#include <opwright/derive/kernel.cc>
#include <opwright/derive/lower.cc>
#include <opwright/derive/plan.cc>
#include <opwright/derive/regions.cc>
#include <opwright/derive/rules/adjoints.cc>
#include <opwright/derive/rules/algebra.cc>
#include <opwright/derive/rules/reverse.cc>
#include <opwright/derive/rules/shadows.cc>
#include <opwright/derive/tape.cc>
