#include "loader.h"

#include <dlfcn.h>

namespace opencl {

Functions cl;

void Load() {
  void* const library = dlopen("libOpenCL.so.1", RTLD_NOW);
  if (!library) {
    throw Failure{std::string("there is no OpenCL loader (") + dlerror() +
                  "). Install one, with a driver (on Debian: apt install pocl-opencl-icd)"};
  }
#define OPENCL_FIND(Result, name, ...)                                              \
  if (!(cl.name = reinterpret_cast<decltype(cl.name)>(dlsym(library, "cl" #name)))) \
    throw Failure{"libOpenCL.so.1 lacks cl" #name ". Install a loader for OpenCL 1.2 or later"};
  OPENCL_FUNCTIONS(OPENCL_FIND)
#undef OPENCL_FIND
}

void Check(int code, const char* doing) {
  if (code == 0) return;
  const bool full = code == -4 || code == -6 || code == -61;
  const char* const meaning = full          ? " (out of memory)"
                              : code == -5  ? " (out of resources)"
                              : code == -46 ? " (there is no kernel of that name)"
                              : code == -38 || code == -50 || code == -51
                                  ? " (it does not fit the parameter's type)"
                              : code == -54 ? " (the size of its groups is not allowed)"
                                            : "";
  throw Failure{std::string(doing) + " failed with OpenCL error " + std::to_string(code) + meaning,
                full ? OW_OUT_OF_MEMORY : OW_FAILED};
}

}  // namespace opencl
