# The built-in plugins. They use only the public headers and core/support, so this folder also
# builds on its own: cmake -S plugins -B out -Dlooptap_ROOT=/opt/looptap
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.24)
  project(looptap_plugins LANGUAGES CXX)
  find_package(looptap REQUIRED COMPONENTS plugin)
  include(cmake/settings.cmake)
endif()

find_package(Threads REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(CURL 7.87 QUIET) # older ones sign S3 requests wrongly
find_package(OpenSSL QUIET)

if(NOT TARGET looptap_support)
  add_subdirectory(${looptap_DIR}/../../../share/looptap/src/core/support support)
endif()

add_library(looptap_plugins_common INTERFACE)
target_include_directories(looptap_plugins_common INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(looptap_plugins_common INTERFACE looptap_support)
add_custom_target(looptap_built_ins)

# add_built_in(NAME [COLD] SOURCES ... [LINK ...]), where each source may be a glob. COLD says that
# it does next to nothing in a step.
function(add_built_in name)
  cmake_parse_arguments(PARSE_ARGV 1 arg COLD "" "SOURCES;LINK")
  file(GLOB sources CONFIGURE_DEPENDS ${arg_SOURCES})
  set(target looptap_plugin_${name})
  looptap_add_plugin(${name} ${LOOPTAP_PLUGIN_FOLDER} ${sources})
  target_link_libraries(${target} PRIVATE ${arg_LINK} looptap_plugins_common)
  target_link_options(${target} PRIVATE ${LOOPTAP_NO_UNDEFINED})
  # So that it finds its libraries in a program that has not loaded them first.
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  if(arg_COLD)
    target_compile_options(${target} PRIVATE ${LOOPTAP_COLD_FLAGS})
  endif()
  add_dependencies(looptap_built_ins ${target})
  if(LOOPTAP_INSTALL)
    install(TARGETS ${target} LIBRARY DESTINATION ${LOOPTAP_PLUGIN_FOLDER})
  endif()
endfunction()

foreach(name always cyclic steps timed)
  add_built_in(${name} SOURCES schedules/${name}.cpp)
endforeach()
add_built_in(json SOURCES handlers/json/*.cpp)
add_built_in(summary SOURCES handlers/summary.cpp LINK ${CMAKE_DL_LIBS})
add_built_in(flight_recorder SOURCES handlers/flight_recorder/*.cpp)
add_built_in(sys_prof SOURCES profilers/sys_prof/*.cpp)
add_built_in(torch_prof SOURCES profilers/torch_prof/*.cpp)
add_built_in(sampler SOURCES profilers/sampler/*.cpp LINK rt)
add_built_in(memory SOURCES profilers/memory/*.cpp)
add_built_in(black_box SOURCES debug/black_box/*.cpp)
add_built_in(folder COLD SOURCES stores/folder.cpp)

add_built_in(nan SOURCES debug/nan/*.cpp)
foreach(name print_forward dump)
  add_built_in(${name} SOURCES debug/${name}.cpp)
endforeach()

foreach(name speed_monitor lr_monitor optimizer_monitor activation_monitor runtime_estimator
    early_stopper threshold_stopper)
  add_built_in(${name} SOURCES monitors/${name}.cpp)
endforeach()
add_built_in(shapes SOURCES profilers/shapes.cpp)
add_built_in(operator_times SOURCES profilers/operator_times.cpp)

foreach(name threads heap fused_optimizer channels_last flush_denormals autocast tf32
    cudnn_benchmark trial)
  add_built_in(${name} COLD SOURCES speed_ups/${name}.cpp LINK ${CMAKE_DL_LIBS})
endforeach()

add_built_in(health SOURCES debug/health/*.cpp)
add_built_in(anatomy SOURCES debug/anatomy/*.cpp)

add_subdirectory(checks)
add_built_in(report COLD SOURCES tracking/report/*.cpp)
add_dependencies(looptap_plugin_report looptap_checks)
add_built_in(checkpoint COLD SOURCES tracking/checkpoint/*.cpp)
add_built_in(tensorboard SOURCES tracking/tensorboard/*.cpp)
add_built_in(run_record COLD SOURCES tracking/run_record/*.cpp)

add_built_in(sheet COLD SOURCES tracking/sheet/sheet.cpp tracking/sheet/csv_*.cpp)
if(TARGET CURL::libcurl AND TARGET OpenSSL::Crypto)
  add_library(looptap_net STATIC net/http.cpp)
  target_link_libraries(looptap_net PUBLIC looptap_plugins_common CURL::libcurl OpenSSL::Crypto)
  target_compile_options(looptap_net PRIVATE ${LOOPTAP_COLD_FLAGS})
  target_compile_definitions(looptap_net PUBLIC LOOPTAP_WITH_NETWORK)
  target_sources(looptap_plugin_sheet PRIVATE tracking/sheet/google_api.cpp
    tracking/sheet/google_sheet.cpp tracking/sheet/service_account.cpp)
  target_link_libraries(looptap_plugin_sheet PRIVATE looptap_net)
  add_built_in(s3 COLD SOURCES stores/s3/*.cpp LINK looptap_net)
  add_subdirectory(tracking/mlflow)
else()
  message(STATUS "looptap: Google Sheets, S3 and MLflow are left out, since they need libcurl 7.87 and OpenSSL")
endif()
