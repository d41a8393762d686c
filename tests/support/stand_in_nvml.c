/* Answers as NVML would for two GPUs, of which the second is split with MIG, or else idle. */
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3 };

static unsigned gpus[] = {0, 1};

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 2;
  return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned** device) {
  *device = &gpus[index];
  return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus, unsigned** device) {
  *device = &gpus[bus[6] - '0'];
  return SUCCESS;
}

int nvmlDeviceGetUUID(const unsigned* device, char* uuid, unsigned size) {
  snprintf(uuid, size, "GPU-a%u000000", *device);
  return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(const unsigned* device, unsigned* gpu_and_memory) {
  if (*device == 1 && getenv("STAND_IN_IDLE") == NULL) return NOT_SUPPORTED;
  gpu_and_memory[0] = *device == 0 ? 73 : 0;
  gpu_and_memory[1] = 20;
  return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(const unsigned* device, unsigned long long* total_free_used) {
  total_free_used[0] = 80ULL << 30;
  total_free_used[2] = (10ULL + *device) << 30;
  total_free_used[1] = total_free_used[0] - total_free_used[2];
  return SUCCESS;
}
