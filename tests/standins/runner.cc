// Runs the kernels of an op library for another processor, under an emulator. remote.py drives it.
// A request is a kernel's number and a piece of memory that starts with an OwCall. The answer is a
// message, empty unless the kernel failed, and that memory again.
#include <dlfcn.h>
#include <opwright/abi.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>

static char message[2048];

int main(int, char** words) {
  void* const handle = dlopen(words[1], RTLD_NOW);
  if (!handle) return fprintf(stderr, "%s\n", dlerror());
  const OwLibrary* library =
      reinterpret_cast<decltype(&opwright_library)>(dlsym(handle, "opwright_library"))();
  void* const memory = mmap(reinterpret_cast<void*>(atol(words[2])), 1 << 30,
                            PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  OwHost host{};
  host.abi_version = OW_ABI_VERSION, host.size = sizeof host;
  host.parallel_for = [](OwCall*, int64_t n, int64_t, void (*body)(void*, int64_t, int64_t),
                         void* state) { body(state, 0, n); };
  host.scratch = [](OwCall*, uint64_t bytes) { return aligned_alloc(64, bytes / 64 * 64 + 64); };
  host.fail = [](OwCall*, const char*, int32_t, const char* text) {
    snprintf(message, sizeof message, "%s", text);
  };
  for (uint64_t head[2]; fread(head, sizeof head, 1, stdin) && fread(memory, head[1], 1, stdin);) {
    OwCall* const call = static_cast<OwCall*>(memory);
    call->host = &host, message[0] = 0;
    library->invoke(library->kernels + head[0], call);
    fwrite(message, sizeof message, 1, stdout), fwrite(memory, head[1], 1, stdout), fflush(stdout);
  }
}
