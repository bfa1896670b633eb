// Stands in for libcuda.so.1 and libnvidia-ml.so.1 on a machine with two GPUs, whose memory is the host's.
// A file in the folder STAND_IN_FAULTS brings on the fault that it is named for. tests/gpu uses the real driver.
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, NO_DEVICE = 100, NO_CONTEXT = 201, ILLEGAL_ADDRESS = 700, MISMATCH = 803 };
enum { NVML_NOT_SUPPORTED = 3, NVML_GPU_IS_LOST = 15, GPUS = 2 };

static int initialized, broken, holders[GPUS];
static __thread int contexts;

static int fault(const char *name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN_FAULTS") ?: "/dev/null", name);
  return access(path, F_OK) == 0;
}

static int state(void) { return contexts == 0 ? NO_CONTEXT : broken ? ILLEGAL_ADDRESS : 0; }

// What a kernel does that writes where it must not.
void standInBreak(void) { initialized = broken = holders[1] = 1; }

int cuInit(int flags) {
  const char *selection = getenv("CUDA_VISIBLE_DEVICES");
  while (fault("hang")) usleep(10000);
  if (fault("crash")) raise(SIGKILL);
  if (fault("mismatch")) return MISMATCH;
  if (selection && !*selection) return NO_DEVICE;
  initialized = 1;
  return 0;
}
int cuGetErrorName(int code, const char **name) {
  *name = code == ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : code == MISMATCH ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : "OTHER";
  return 0;
}
int cuGetErrorString(int code, const char **text) { return *text = "stand-in fault", 0; }
int cuDriverGetVersion(int *version) { return *version = 12080, 0; }
int cuDeviceGetCount(int *count) { return initialized ? (*count = GPUS, 0) : NOT_INITIALIZED; }
int cuDeviceGet(int *device, int id) { return initialized ? (*device = id, 0) : NOT_INITIALIZED; }
int cuDeviceGetName(char *name, int bytes, int device) { return snprintf(name, bytes, "Stand-in %d", device), 0; }
int cuDeviceGetPCIBusId(char *id, int bytes, int device) { return snprintf(id, bytes, "%d:00.0", device), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = 8ull << 30, 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *active = holders[device] > 0, 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &holders[device], holders[device]++, 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { return holders[device]--, 0; }
int cuCtxPushCurrent_v2(void *context) { return contexts++, 0; }
int cuCtxPopCurrent_v2(void **context) { return contexts--, 0; }
int cuCtxSynchronize(void) { return state(); }
int cuStreamQuery(void *stream) { return state(); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t bytes) { return state() ?: (memcpy(to, from, bytes), 0); }

// ONNX Runtime's CUDA provider links to this.
int cuTensorMapEncodeTiled(void) { return INVALID_VALUE; }

// A device is its number plus one. The second reports no utilization, as under MIG.
int nvmlInit_v2(void) { return 0; }
const char *nvmlErrorString(int code) { return "GPU is lost"; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, long *device) {
  while (fault("hang")) usleep(10000);
  *device = atoi(id) + 1;
  return *device == 1 && fault("lost") ? NVML_GPU_IS_LOST : 0;
}
int nvmlDeviceGetUUID(long device, char *uuid, unsigned bytes) { return snprintf(uuid, bytes, "GPU-%ld", device - 1), 0; }
int nvmlDeviceGetUtilizationRates(long device, unsigned *rates) { return device == 1 ? (rates[0] = 37, rates[1] = 5, 0) : NVML_NOT_SUPPORTED; }
int nvmlDeviceGetMemoryInfo(long device, uint64_t *bytes) { return bytes[0] = 8ull << 30, bytes[1] = 3ull << 30, bytes[2] = 5ull << 30, 0; }
int nvmlDeviceGetPowerUsage(long device, unsigned *milliwatts) { return *milliwatts = 71500, 0; }
int nvmlDeviceGetEnforcedPowerLimit(long device, unsigned *milliwatts) { return *milliwatts = 300000, 0; }
int nvmlDeviceGetTotalEnergyConsumption(long device, uint64_t *millijoules) { return *millijoules = fault("later") ? 9002500 : 9000000, 0; }
