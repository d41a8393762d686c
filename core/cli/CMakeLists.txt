# `looptap new-plugin` carries its templates inside the executable.
set(embedded "")
foreach(name trace_handler.cpp schedule.cpp callback.cpp CMakeLists.txt.in)
  file(READ templates/${name} text)
  string(APPEND embedded "{\"${name}\", R\"template(${text})template\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS templates/${name})
endforeach()
file(CONFIGURE OUTPUT templates.inc CONTENT "@embedded@" @ONLY)

file(GLOB sources CONFIGURE_DEPENDS ../analysis/*.cpp)
add_library(looptap_analysis STATIC ${sources})
target_link_libraries(looptap_analysis PUBLIC looptap_formats PRIVATE ${LOOPTAP_ZIP_LIBRARY})
target_include_directories(looptap_analysis SYSTEM PRIVATE ${LOOPTAP_ZIP_INCLUDE})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(looptap_cli ${sources})
add_executable(looptap::cli ALIAS looptap_cli)
set_target_properties(looptap_cli PROPERTIES OUTPUT_NAME looptap)
target_include_directories(looptap_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(looptap_cli PRIVATE looptap_internals looptap_debug looptap_analysis CLI11::CLI11)
add_dependencies(looptap_cli looptap_core) # for the built-in plugins
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0) # CLI11 is slow to optimise
set_target_properties(looptap_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

if(LOOPTAP_WITH_TORCH)
  add_executable(looptap_inspect ../torch/companion/inspect_main.cpp)
  target_link_libraries(looptap_inspect PRIVATE looptap::torch nlohmann_json::nlohmann_json)
  target_compile_options(looptap_inspect PRIVATE -O0) # it only parses and prints
  set_target_properties(looptap_inspect PROPERTIES OUTPUT_NAME looptap-inspect
    RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/lib/looptap>
    INSTALL_RPATH $ORIGIN/.. INSTALL_RPATH_USE_LINK_PATH ON)
  if(LOOPTAP_INSTALL)
    install(TARGETS looptap_inspect RUNTIME DESTINATION lib/looptap)
  endif()
endif()
