// The functions of looptap_tensors that read a few values of a tensor without waiting for a device.
#pragma once

#include <looptap/abi.h>

namespace looptap {

const char* begin_sample(const looptap_tensor* handle, std::size_t dimension, std::size_t rows,
                         std::size_t columns, looptap_sample** sample);
const char* read_sample(looptap_sample* sample, int waits, looptap_values_fn use, void* user);
void release_sample(looptap_sample* sample);

}  // namespace looptap
