// Takes the stand-in's place in a program that trains on a real device, or on the CPU alone.
#include <dlfcn.h>

#include "stand_in.hpp"

void stand_in::set_speed(Speed /*speed*/) {}
stand_in::Counters stand_in::counters() { return {}; }
void stand_in::set_capturing(bool /*is_capturing*/) {}
std::int64_t stand_in::replay() { return 0; }

bool stand_in::has_driver_started() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  int count = 0;  // before cuInit, this call fails
  return driver != nullptr &&
         reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"))(&count) == 0;
}
