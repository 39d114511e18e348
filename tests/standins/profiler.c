/* Stands in for one of NVIDIA's profilers: NVTX loads it, and it prints each range. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

static int Push(const char* name) { return printf("push %s\n", name), 0; }
static int Pop(void) { return puts("pop"), 0; }

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t tables) {
  const NvtxExportTableCallbacks* callbacks = tables(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable table;
  unsigned size;
  if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size)) return 0;
  *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)Push;
  *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)Pop;
  return 1;
}
