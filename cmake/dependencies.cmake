# Finds the libraries that the core builds with. None of them shows in a public header.

find_package(Threads REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(yaml-cpp 0.7 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(CLI11 2.1 QUIET)
# Not find_package, which on Debian also wants libzip's programs.
find_path(LOOPTAP_ZIP_INCLUDE zip.h)
find_library(LOOPTAP_ZIP_LIBRARY zip)
find_path(LOOPTAP_DW_INCLUDE elfutils/libdwfl.h)
find_library(LOOPTAP_DW_LIBRARY dw)

set(LOOPTAP_YAML yaml-cpp::yaml-cpp)
if(NOT TARGET ${LOOPTAP_YAML})
  set(LOOPTAP_YAML yaml-cpp) # its name before 0.8
endif()

if(LOOPTAP_WITH_TORCH)
  find_package(Torch QUIET)
  if(NOT Torch_FOUND)
    message(FATAL_ERROR "LibTorch was not found. Add its folder to CMAKE_PREFIX_PATH, or build "
                        "the core alone with -DLOOPTAP_WITH_TORCH=OFF.")
  endif()
  set(LOOPTAP_LIBTORCH_VERSION ${Torch_VERSION})
endif()
