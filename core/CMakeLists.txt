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
add_library(looptap_registry OBJECT)
set_target_properties(looptap_registry PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(folder config registry)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  target_sources(looptap_registry PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()
target_sources(looptap_registry INTERFACE $<TARGET_OBJECTS:looptap_registry>)
target_link_libraries(looptap_registry PUBLIC looptap_formats PRIVATE ${LOOPTAP_YAML})
target_compile_definitions(looptap_registry PRIVATE BOOST_DLL_USE_STD_FS)
target_compile_options(looptap_registry PRIVATE ${LOOPTAP_COLD_FLAGS})

file(GLOB page CONFIGURE_DEPENDS analysis/report/page/*)
looptap_embed(report_page.inc ${page})
file(GLOB sources CONFIGURE_DEPENDS analysis/findings/*.cpp analysis/report/*.cpp
  analysis/run_folder/*.cpp analysis/traces/*.cpp)
add_library(looptap_analysis STATIC ${sources})
target_link_libraries(looptap_analysis PUBLIC looptap_formats looptap_health_rules)
target_include_directories(looptap_analysis PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(looptap_analysis PRIVATE ${LOOPTAP_COLD_FLAGS})

# Compiled once, for the library, the command and the unit tests.
add_library(looptap_internals OBJECT)
set_target_properties(looptap_internals PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(folder infer record runtime stacks)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  target_sources(looptap_internals PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()
target_link_libraries(looptap_internals PUBLIC looptap_analysis looptap_registry PRIVATE rt)
target_compile_options(looptap_internals PRIVATE -fno-semantic-interposition)
target_compile_definitions(looptap_internals PUBLIC LOOPTAP_VERSION="${PROJECT_VERSION}")
if(LOOPTAP_DW_INCLUDE AND LOOPTAP_DW_LIBRARY)
  set_source_files_properties(stacks/object_file.cpp PROPERTIES COMPILE_DEFINITIONS LOOPTAP_WITH_LIBDW)
  target_include_directories(looptap_internals SYSTEM PRIVATE ${LOOPTAP_DW_INCLUDE})
  target_link_libraries(looptap_internals PRIVATE ${LOOPTAP_DW_LIBRARY})
else()
  message(STATUS "looptap: libdw was not found, so stacks will name only exported functions")
endif()

# All of these two, since some of their functions are used only by the LibTorch layer.
add_library(looptap_core SHARED $<TARGET_OBJECTS:looptap_formats> $<TARGET_OBJECTS:looptap_support>)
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
