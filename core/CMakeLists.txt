# The headers alone: all that a plugin needs.
add_library(looptap_plugin INTERFACE)
add_library(looptap::plugin ALIAS looptap_plugin)
target_include_directories(looptap_plugin INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(looptap_plugin INTERFACE cxx_std_17)

add_subdirectory(support)

# core/base, core/formats and core/secrets.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS base/*.cpp formats/*.cpp secrets/*.cpp)
list(FILTER sources EXCLUDE REGEX formats/npz/) # it needs libzip, which only the command links
add_library(looptap_formats STATIC ${sources})
target_include_directories(looptap_formats PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(looptap_formats PUBLIC looptap_support ${CMAKE_DL_LIBS})

# core/config and core/registry.
add_library(looptap_registry STATIC)
set_target_properties(looptap_registry PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(folder config registry registry/python)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  target_sources(looptap_registry PRIVATE ${sources})
  string(MAKE_C_IDENTIFIER ${folder} group)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
endforeach()
target_link_libraries(looptap_registry PUBLIC looptap_formats PRIVATE ${LOOPTAP_YAML})
target_compile_definitions(looptap_registry PRIVATE BOOST_DLL_USE_STD_FS)
target_compile_options(looptap_registry PRIVATE ${LOOPTAP_COLD_FLAGS})

# core/stacks, and core/infer, which names the shares in a crash.
file(GLOB sources CONFIGURE_DEPENDS infer/*.cpp stacks/*.cpp)
add_library(looptap_stacks STATIC ${sources})
target_link_libraries(looptap_stacks PUBLIC looptap_formats rt)
target_compile_options(looptap_stacks PRIVATE -fno-semantic-interposition)
if(LOOPTAP_DW_INCLUDE AND LOOPTAP_DW_LIBRARY)
  set_source_files_properties(stacks/object_file.cpp PROPERTIES COMPILE_DEFINITIONS LOOPTAP_WITH_LIBDW)
  target_include_directories(looptap_stacks SYSTEM PRIVATE ${LOOPTAP_DW_INCLUDE})
  target_link_libraries(looptap_stacks PRIVATE ${LOOPTAP_DW_LIBRARY})
else()
  message(STATUS "looptap: libdw was not found, so stacks will name only exported functions")
endif()

file(GLOB page CONFIGURE_DEPENDS analysis/report/page/*)
looptap_embed(report_page.inc ${page})
file(GLOB sources CONFIGURE_DEPENDS analysis/judging/*.cpp analysis/report/*.cpp
  analysis/run_folder/*.cpp analysis/traces/*.cpp)
add_library(looptap_analysis STATIC ${sources})
target_link_libraries(looptap_analysis PUBLIC looptap_registry looptap_stacks)
target_include_directories(looptap_analysis PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# No step runs the analysis, but every run ends with it, and at -O0 it reads JSON five times as slowly.
if(LOOPTAP_COLD_FLAGS)
  target_compile_options(looptap_analysis PRIVATE -O1)
endif()

# The program that a job starts to judge its run folder. Unlike the command, every build has it.
add_executable(looptap_check analysis/main.cpp)
target_link_libraries(looptap_check PRIVATE looptap_analysis)
target_compile_options(looptap_check PRIVATE -O1)
target_link_options(looptap_check PRIVATE LINKER:--gc-sections)
set_target_properties(looptap_check PROPERTIES OUTPUT_NAME looptap-check INSTALL_RPATH_USE_LINK_PATH ON
  RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/lib/looptap>)
if(LOOPTAP_INSTALL)
  install(TARGETS looptap_check DESTINATION lib/looptap)
endif()

# Compiled once, for the library, the command and the unit tests.
add_library(looptap_internals OBJECT)
set_target_properties(looptap_internals PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(folder record runtime)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  target_sources(looptap_internals PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()
target_link_libraries(looptap_internals PUBLIC looptap_registry looptap_stacks)
target_compile_options(looptap_internals PRIVATE -fno-semantic-interposition)
target_compile_definitions(looptap_internals PUBLIC LOOPTAP_VERSION="${PROJECT_VERSION}")

# All of these four, since some of their functions are used only by the LibTorch layer.
add_library(looptap_core SHARED $<TARGET_OBJECTS:looptap_formats> $<TARGET_OBJECTS:looptap_support>
  $<TARGET_OBJECTS:looptap_registry> $<TARGET_OBJECTS:looptap_stacks>)
add_library(looptap::core ALIAS looptap_core)
target_link_libraries(looptap_core PUBLIC looptap::plugin PRIVATE looptap_internals)
target_compile_features(looptap_core PUBLIC cxx_std_20)
target_link_options(looptap_core PRIVATE ${LOOPTAP_NO_UNDEFINED} LINKER:-Bsymbolic-functions
  LINKER:--build-id) # by which the cache of `looptap run` knows this build
looptap_limit_exports(looptap_core ${PROJECT_SOURCE_DIR}/cmake/core.map)
set_target_properties(looptap_core PROPERTIES
  OUTPUT_NAME looptap INSTALL_RPATH_USE_LINK_PATH ON SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

if(LOOPTAP_WITH_TORCH)
  looptap_add_torch_library(${PROJECT_SOURCE_DIR})
endif()

if(LOOPTAP_WITH_COMMAND)
  add_subdirectory(cli)
  add_subdirectory(cpython)
endif()
