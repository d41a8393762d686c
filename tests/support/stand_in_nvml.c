/* Answers as NVML would for two GPUs, of which the second is split with MIG. */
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

int nvmlDeviceGetUtilizationRates(const unsigned* device, unsigned* gpu_and_memory) {
  if (*device == 1) return NOT_SUPPORTED;
  gpu_and_memory[0] = 73;
  gpu_and_memory[1] = 20;
  return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(const unsigned* device, unsigned long long* total_free_used) {
  total_free_used[0] = 80ULL << 30;
  total_free_used[2] = (10ULL + *device) << 30;
  total_free_used[1] = total_free_used[0] - total_free_used[2];
  return SUCCESS;
}
