cmake_minimum_required(VERSION 3.24)
project(looptap VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Profiling for training loops in C++ on LibTorch")

option(LOOPTAP_WITH_TORCH "Build looptap::torch and the plugins that need LibTorch" ON)
option(LOOPTAP_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(LOOPTAP_INSTALL "Generate install rules" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/dependencies.cmake)
include(cmake/embed.cmake)
include(plugins/cmake/settings.cmake)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/core/include ${PROJECT_BINARY_DIR}/include SYMBOLIC)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/looptap)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/configs ${PROJECT_BINARY_DIR}/share/looptap/configs SYMBOLIC)

add_subdirectory(core)
add_subdirectory(plugins)
if(LOOPTAP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
if(LOOPTAP_INSTALL)
  include(cmake/install.cmake)
endif()
