# What the portable package is built with. Its libraries are linked in, or bundled.
name: looptap-package
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=12 # from 13 on, each file that includes <iostream> needs a newer libstdc++
  - sysroot_linux-64=2.28
  - patchelf
  - python=3.13
  - yaml-cpp-static=0.8.0
  - libboost-devel
  - fmt
  - nlohmann_json
  - cli11
  - zlib
  - libzip
  - elfutils
  - libcurl=8.20 # later builds bring ICU, which needs a newer libstdc++
  - openssl
