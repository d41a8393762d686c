find_package(doctest REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

looptap_add_plugin(unruly tests/plugins support/unruly_handler.cpp)
looptap_add_plugin(unruly_check tests/plugins support/unruly_check.cpp)
looptap_add_plugin(thermometer tests/plugins support/thermometer_callback.cpp)
looptap_add_plugin(event_log tests/plugins support/event_log_callback.cpp)
looptap_add_plugin(flaky_store tests/plugins support/flaky_store.cpp)
looptap_add_plugin(late_source tests/plugins support/late_source.cpp)
looptap_add_plugin(gauge tests/plugins support/gauge_source.cpp)
looptap_add_plugin(allocations tests/plugins support/allocations_handler.cpp)
looptap_add_plugin(glance tests/plugins support/glance_callback.cpp)
looptap_add_plugin(dial tests/dials support/dial_speed_up.cpp)
looptap_add_plugin(reader tests/plugins support/reader_callback.cpp)

function(add_stand_in name library)
  add_library(stand_in_${name} SHARED support/stand_in_${name}.c)
  set_target_properties(stand_in_${name} PROPERTIES
    OUTPUT_NAME ${library} SOVERSION 1 C_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/${name})
endfunction()
add_stand_in(nvml nvidia-ml)
add_stand_in(cuda cuda)

add_library(faulty_system MODULE support/faulty_system.c)
target_link_libraries(faulty_system PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(faulty_system PROPERTIES C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(scripted_loop support/scripted_loop.cpp)
target_link_libraries(scripted_loop PRIVATE looptap::core)
target_include_directories(scripted_loop PRIVATE ${PROJECT_SOURCE_DIR}/core)
target_compile_definitions(scripted_loop PRIVATE WITH_SIMULATED_TIME)

add_library(test_support OBJECT support/main.cpp support/sandbox.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC looptap::core doctest::doctest nlohmann_json::nlohmann_json)
# With clang, doctest would name cases by their lines, which repeat in a unity build.
target_compile_definitions(test_support PUBLIC DOCTEST_COUNTER=__COUNTER__)
target_compile_options(test_support PUBLIC -O0) # a third of the time to compile

file(GLOB sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${sources}
  ../plugins/profilers/sys_prof/counters.cpp
  ../plugins/profilers/torch_prof/fit.cpp ../plugins/debug/health/core_meter.cpp)
target_link_libraries(unit_tests PRIVATE test_support looptap_formats looptap_plugins_common)
add_test(NAME unit COMMAND unit_tests)

if(LOOPTAP_WITH_TORCH)
  file(GLOB sources CONFIGURE_DEPENDS torch/*.cpp)
  add_executable(torch_tests ${sources})
  target_link_libraries(torch_tests PRIVATE test_support looptap::torch)
  target_compile_definitions(torch_tests PRIVATE NDEBUG
    EXAMPLE_PLUGINS="${PROJECT_BINARY_DIR}/examples/plugins")
  # These tests expect messages without source lines, also where a sanitizer build adds -g.
  target_compile_options(torch_tests PRIVATE -g0)
  add_test(NAME torch COMMAND torch_tests)

  add_subdirectory(gpu) # has plain_programs, linked_programs and add_program
  file(GLOB sources CONFIGURE_DEPENDS scenarios/*.cpp compat/v*/program.cpp)
  target_sources(linked_programs PRIVATE ${sources} support/lifetimes.cpp)
  target_sources(plain_programs PRIVATE support/lifetimes.cpp support/mixed_training.cpp)
  add_program(scenarios scenarios_main linked_programs no_stand_in)
  add_program(linked_lifetimes lifetimes_main linked_programs no_stand_in)
  add_program(lifetimes lifetimes_main plain_programs no_stand_in)

  # One training program, linked in three ways.
  add_executable(unhooked_training support/unhooked_main.cpp)
  target_link_libraries(unhooked_training PRIVATE plain_programs no_stand_in)
  add_library(hooked_main OBJECT support/hooked_main.cpp)
  target_link_libraries(hooked_main PUBLIC looptap::torch)
  target_compile_options(hooked_main PRIVATE -O0)
  foreach(program hooked_training mislinked_training)
    add_executable(${program})
    target_link_libraries(${program} PRIVATE hooked_main plain_programs no_stand_in)
  endforeach()
  target_link_options(mislinked_training PRIVATE LINKER:--exclude-libs,ALL)

  # Loops of many shapes: unmodified, with a run, and with marked steps.
  file(GLOB sources CONFIGURE_DEPENDS loops/*.cpp)
  add_library(loop_shapes OBJECT ${sources})
  target_link_libraries(loop_shapes PUBLIC torch ${CMAKE_DL_LIBS})
  target_include_directories(loop_shapes PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  # LibTorch's loader makes GCC warn at this level.
  target_compile_options(loop_shapes PRIVATE -O1 -g $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  foreach(program loops loops_with_run loops_with_steps)
    add_executable(${program} loops/marks/marks.cpp)
    target_link_libraries(${program} PRIVATE loop_shapes)
  endforeach()
  foreach(program loops_with_run loops_with_steps)
    target_link_libraries(${program} PRIVATE looptap::torch)
    target_compile_definitions(${program} PRIVATE WITH_RUN)
  endforeach()
  target_compile_definitions(loops_with_steps PRIVATE WITH_STEPS)
  # With a sanitizer's runtime, which is all that looptap meets of it. Two cannot be combined.
  if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
    foreach(sanitizer address thread)
      add_executable(loops_${sanitizer} loops/marks/marks.cpp)
      target_link_libraries(loops_${sanitizer} PRIVATE loop_shapes)
      target_link_options(loops_${sanitizer} PRIVATE -fsanitize=${sanitizer})
    endforeach()
  endif()

  add_test(NAME e2e COMMAND Python3::Interpreter -m pytest -q -n 4 --dist worksteal -m "not endurance" e2e compat
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(e2e PROPERTIES ENVIRONMENT LOOPTAP_BUILD_DIR=${PROJECT_BINARY_DIR})
endif()

add_custom_target(benchmarks)
function(add_benchmark name library)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${ARGN})
  target_link_libraries(bench_${name} PRIVATE ${library})
  target_include_directories(bench_${name} PRIVATE ${PROJECT_SOURCE_DIR}/core)
  target_compile_definitions(bench_${name} PRIVATE NDEBUG
    TEST_PLUGINS="${PROJECT_BINARY_DIR}/tests/plugins")
  add_dependencies(benchmarks bench_${name} looptap_built_ins looptap_plugin_unruly looptap_plugin_dial)
endfunction()
add_benchmark(spans looptap::core benchmarks/spans.cpp)

# These link only with clang. `./dev sanitize` builds them.
function(add_fuzzer name)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL fuzz/entry.cpp fuzz/${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

if(LOOPTAP_WITH_TORCH)
  file(GLOB sources CONFIGURE_DEPENDS benchmarks/torch/*.cpp)
  add_benchmark(torch looptap::torch ${sources})
  add_benchmark(workloads torch benchmarks/workloads.cpp)
  add_benchmark(tunable torch benchmarks/tunable.cpp)
  add_benchmark(linked looptap::torch benchmarks/workloads.cpp)
  target_compile_definitions(bench_linked PRIVATE WITH_RUN)
  add_fuzzer(checkpoint looptap::torch)
  add_fuzzer(parsers looptap_internals looptap_analysis looptap_dumps)
  add_dependencies(fuzz_parsers looptap_built_ins)
endif()
