# Finds the libraries that the core builds with, and says all that is missing or too old at once. None
# of them shows in a public header.

set(problems "")
set(oldest_GNU 12)
set(oldest_Clang 16)
if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS "${oldest_${CMAKE_CXX_COMPILER_ID}}")
  list(APPEND problems
    "g++ ${oldest_GNU} or clang ${oldest_Clang}, but found ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
endif()

macro(looptap_require package version debian_package)
  find_package(${package} ${version} QUIET ${ARGN})
  if(NOT ${package}_FOUND)
    list(JOIN ${package}_CONSIDERED_VERSIONS ", " found)
    if(NOT found)
      set(found none)
    endif()
    list(APPEND problems "${package} ${version} (${debian_package}), but found ${found}")
  endif()
endmacro()

find_package(Threads REQUIRED)
looptap_require(Boost 1.74 libboost-dev CONFIG)
looptap_require(fmt 9 libfmt-dev)
looptap_require(nlohmann_json 3.10 nlohmann-json3-dev)
looptap_require(yaml-cpp 0.7 libyaml-cpp-dev)
looptap_require(ZLIB 1.2.11 zlib1g-dev)
set(LOOPTAP_YAML yaml-cpp::yaml-cpp)
if(NOT TARGET ${LOOPTAP_YAML})
  set(LOOPTAP_YAML yaml-cpp) # its name before 0.8
endif()

find_package(CLI11 2.1 QUIET)
# Not find_package, which on Debian also wants libzip's programs.
find_path(LOOPTAP_ZIP_INCLUDE zip.h)
find_library(LOOPTAP_ZIP_LIBRARY zip)
find_path(LOOPTAP_ELF_INCLUDE gelf.h)
find_library(LOOPTAP_ELF_LIBRARY elf)
find_path(LOOPTAP_DW_INCLUDE elfutils/libdwfl.h)
find_library(LOOPTAP_DW_LIBRARY dw)
set(of_command "CLI11 2.1, libzip and libelf (libcli11-dev, libzip-dev, libdw-dev)")
if(CLI11_FOUND AND LOOPTAP_ZIP_INCLUDE AND LOOPTAP_ZIP_LIBRARY AND LOOPTAP_ELF_INCLUDE AND LOOPTAP_ELF_LIBRARY)
  set(LOOPTAP_WITH_COMMAND ON)
elseif(SKBUILD)
  list(APPEND problems ${of_command})
else()
  message(STATUS "looptap: the `looptap` command is left out, since it needs ${of_command}")
endif()

if(LOOPTAP_WITH_TORCH)
  find_package(Torch QUIET)
  set(LOOPTAP_LIBTORCH_VERSION ${Torch_VERSION})
  if(NOT Torch_FOUND)
    list(APPEND problems "LibTorch. Add its folder to CMAKE_PREFIX_PATH, or set LOOPTAP_WITH_TORCH=OFF")
  elseif(Torch_VERSION VERSION_LESS LOOPTAP_OLDEST_LIBTORCH)
    list(APPEND problems "LibTorch ${LOOPTAP_OLDEST_LIBTORCH}, but found ${Torch_VERSION}")
  endif()
endif()

if(problems)
  list(JOIN problems "\n  " lines)
  message(FATAL_ERROR "looptap needs at least:\n  ${lines}\n"
    "Install those; or put micromamba, mamba or conda on the PATH, with which `./dev package` and "
    "`pip install` bring their own. See docs/install.md.")
endif()
