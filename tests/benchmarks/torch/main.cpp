// bench_torch [kineto | debugging | sizes]
#include <malloc.h>
#include <torch/utils.h>

#include "mlp.hpp"

int main(int argc, char** argv) {
  return bench::run_in_scratch_folder([&] {
    torch::set_num_threads(1);
    setenv("KINETO_LOG_LEVEL", "6", 0);  // or it prints at every start and stop
    // Or whether glibc returns the gradients' memory at each step depends on the heap's layout.
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    bench::Mlp
        mlp;  // one for all, since where its weights lie in memory matters more than hooks do
    const auto is_wanted = [&](std::string_view name) { return argc < 2 || name == argv[1]; };
    if (is_wanted("kineto")) bench::compare_with_kineto(mlp);
    if (is_wanted("debugging")) bench::compare_debugging(mlp);
    if (is_wanted("sizes")) bench::compare_sizes(mlp);
  });
}
