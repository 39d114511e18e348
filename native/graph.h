#pragma once

#include <opwright/detail/graph.h>

namespace opwright {

extern const OwGraphApi kGraphApi;

}  // namespace opwright
