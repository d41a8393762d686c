/* Answers as CUDA's driver would if the second GPU of stand_in_nvml.c were the faster. */
#include <stdio.h>

int cuInit(unsigned flags) { return (int)flags; }

int cuDeviceGetCount(int* count) {
  *count = 2;
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDeviceGetPCIBusId(char* bus, int size, int device) {
  snprintf(bus, size, "0000:0%d:00.0", 1 - device);
  return 0;
}
