#!/usr/bin/env bash
# How long a new trace handler takes to build, with the flags of its generated project,
# beside a unit that only includes torch/torch.h.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
echo '#include <torch/torch.h>' >"$scratch/torch.cpp"

TIMEFORMAT=%U
handler=$({ time c++ -std=c++17 -Os -shared -fPIC -I "$root/core/include" \
  "$root/core/cli/templates/trace_handler.cpp" -o "$scratch/handler.so"; } 2>&1)
torch=$({ time c++ -std=c++20 -O2 -c -I "$root/.dev/env/include/torch/csrc/api/include" \
  "$scratch/torch.cpp" -o "$scratch/torch.o"; } 2>&1)
awk -v a="$handler" -v b="$torch" 'BEGIN {
  printf "\nCompiling a new handler: %.2f s; torch/torch.h: %.2f s; ratio %.3f, target 0.125\n", a, b, a / b
}'
