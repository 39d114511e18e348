// Launches the kernels of a project's .cl files. The plugin's README is the manual.
#ifndef OPWRIGHT_OPENCL_H_
#define OPWRIGHT_OPENCL_H_

#include <dlfcn.h>
#include <opwright_opencl_abi.h>

#include <stdexcept>
#include <type_traits>

// Declares the code of NAME.cl as ow_cl_NAME.
#define OW_OPENCL_CODE(name) extern "C" const OwClCode ow_cl_##name

namespace ow::opencl {

template <class T>
OwClArgument Argument(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    static_assert(!std::is_same_v<T, bool>, "an OpenCL kernel cannot take a bool. Pass an int32_t");
    return {&value, sizeof value, 0};
  } else if constexpr (std::is_pointer_v<T>) {
    return {value, sizeof *value, 1};
  } else {
    return Argument(value.data());
  }
}

// The stream that ops run on, for code that has no ow::Context.
inline OwClStream* stream(int device) {
  void* const plugin = dlopen("libopwright-opencl.so", RTLD_NOW | RTLD_NOLOAD);
  void* const find = plugin ? dlsym(plugin, "opwright_opencl_stream") : nullptr;
  void* const found = find ? reinterpret_cast<void* (*)(int32_t)>(find)(device) : nullptr;
  if (!found) throw std::runtime_error("the OpenCL plugin has not started such a device");
  return static_cast<OwClStream*>(found);
}

// Queues `items` work-items, rounded up to groups of `group`. Arguments are numbers, tensors and
// device addresses.
template <class... A>
void launch(OwClStream* on, const OwClCode& code, const char* kernel, int64_t items, int64_t group,
            const A&... arguments) {
  if (items <= 0) return;
  const OwClArgument all[] = {Argument(arguments)..., {}};
  if (const char* error =
          on->launch(on, &code, kernel, uint64_t(items), uint64_t(group), all, sizeof...(A)))
    throw std::runtime_error(error);
}

template <class Context, class... A>
auto launch(Context& ctx, const OwClCode& code, const char* kernel, int64_t items, int64_t group,
            const A&... arguments) -> decltype(void(ctx.call())) {
  launch(static_cast<OwClStream*>(ctx.call()->stream), code, kernel, items, group, arguments...);
}

}  // namespace ow::opencl

#endif  // OPWRIGHT_OPENCL_H_
