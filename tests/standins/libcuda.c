/* A stand-in for the CUDA driver. It describes the GPUs in STANDIN_GPUS (such as "86,90") with the
 * version in STANDIN_DRIVER, and appends the calls that matter to the file STANDIN_LOG. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int archs[16], count;
static __thread intptr_t current; /* a context is its device's ordinal plus one */

static void note(const char* call, long value) {
  FILE* log = getenv("STANDIN_LOG") ? fopen(getenv("STANDIN_LOG"), "a") : NULL;
  if (!log) return;
  fprintf(log, "%s(%ld)\n", call, value);
  fclose(log);
}

int cuInit(unsigned flags) {
  note("cuInit", flags);
  if (getenv("STANDIN_ERROR")) return atoi(getenv("STANDIN_ERROR"));
  int all[16], total = 0;
  for (char* next = getenv("STANDIN_GPUS"); *next; next += *next == ',')
    all[total++] = (int)strtol(next, &next, 10);
  /* As the real driver does: a UUID or a MIG name picks a GPU, and a wrong entry ends the list. */
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  char* list = strdup(visible ? visible : "0,1,2,3,4,5,6,7");
  count = 0;
  for (char* entry = strtok(list, ","); entry; entry = strtok(NULL, ",")) {
    const int index = strchr("GM", *entry) ? total - 1 : atoi(entry);
    if (index < 0 || index >= total) break;
    archs[count++] = all[index];
  }
  free(list);
  return count ? 0 : 100;
}

int cuDriverGetVersion(int* version) { return *version = atoi(getenv("STANDIN_DRIVER")), 0; }
int cuDeviceGetCount(int* answer) { return *answer = count, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, ordinal < count ? 0 : 101; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return *value = attribute == 75 ? archs[device] / 10 : archs[device] % 10, 0;
}
int cuDevicePrimaryCtxRetain(intptr_t* context, int device) { return *context = device + 1, 0; }
int cuCtxGetCurrent(intptr_t* context) { return *context = current, 0; }
int cuCtxGetDevice(int* device) { return *device = (int)current - 1, 0; }
int cuCtxSetCurrent(intptr_t context) {
  return note("set_device", context - 1), current = context, 0;
}
int cuCtxSynchronize(void) { return note("synchronize", 0), 0; }
int cuCtxPushCurrent_v2(intptr_t context) { return cuCtxSetCurrent(context); }
int cuCtxPopCurrent_v2(intptr_t* context) { return *context = current, cuCtxSetCurrent(0); }
