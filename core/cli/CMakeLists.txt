# `looptap new-plugin` carries its templates inside the executable.
set(embedded "")
foreach(name trace_handler.cpp schedule.cpp callback.cpp CMakeLists.txt.in)
  file(READ templates/${name} text)
  string(APPEND embedded "{\"${name}\", R\"template(${text})template\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS templates/${name})
endforeach()
file(CONFIGURE OUTPUT templates.inc CONTENT "@embedded@" @ONLY)

file(GLOB sources CONFIGURE_DEPENDS *.cpp ../analysis/*.cpp)
add_executable(looptap_cli ${sources})
add_executable(looptap::cli ALIAS looptap_cli)
set_target_properties(looptap_cli PROPERTIES OUTPUT_NAME looptap)
target_include_directories(looptap_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(looptap_cli PRIVATE looptap_internals CLI11::CLI11)
target_compile_definitions(looptap_cli PRIVATE LOOPTAP_VERSION="${PROJECT_VERSION}")
add_dependencies(looptap_cli looptap_core) # for the built-in plugins
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0) # CLI11 is slow to optimise
