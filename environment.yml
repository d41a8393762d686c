# Everything that ./dev needs to build, test and lint looptap.
name: looptap
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - cxx-compiler
  - c-compiler
  - cmake
  - ninja
  - ccache
  - libtorch=2.14.1=cpu*
  - yaml-cpp-static=0.8.0 # static, so that it cannot clash with a yaml-cpp of the user's
  - libboost-devel
  - fmt
  - nlohmann_json
  - cli11
  - zlib
  - libzip
  - elfutils
  - libcurl
  - openssl
  # Test
  - doctest
  - python=3.13
  - pytorch=2.14.1=cpu*
  - numpy
  - pytest
  - pytest-xdist
  - jsonschema
  - pyyaml
  - cryptography
  - strace
  - compiler-rt=22 # clang's sanitizers and libFuzzer
  # Lint
  - clang-tools=22
  - clang=22 # has the built-in headers that clang-tidy needs
  - ruff
  - mypy
  - shellcheck
