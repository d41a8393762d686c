file(GLOB templates CONFIGURE_DEPENDS templates/*)
looptap_embed(templates.inc ${templates})

file(GLOB sources CONFIGURE_DEPENDS ../analysis/dumps/*.cpp ../formats/npz/*.cpp)
add_library(looptap_dumps STATIC ${sources})
target_link_libraries(looptap_dumps PUBLIC looptap_formats PRIVATE ${LOOPTAP_ZIP_LIBRARY})
target_include_directories(looptap_dumps SYSTEM PRIVATE ${LOOPTAP_ZIP_INCLUDE})

file(GLOB sources CONFIGURE_DEPENDS *.cpp ../analysis/comparison/*.cpp)
add_executable(looptap_cli ${sources})
add_executable(looptap::cli ALIAS looptap_cli)
set_target_properties(looptap_cli PROPERTIES OUTPUT_NAME looptap)
target_include_directories(looptap_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(looptap_cli PRIVATE looptap_internals looptap_dumps CLI11::CLI11 Boost::headers)
target_compile_definitions(looptap_cli PRIVATE LOOPTAP_LIBTORCH_VERSION="${LOOPTAP_LIBTORCH_VERSION}")
add_dependencies(looptap_cli looptap_core) # for the built-in plugins
target_compile_options(looptap_cli PRIVATE -O0) # it only parses and prints, and CLI11 is slow to optimise
set_target_properties(looptap_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

if(LOOPTAP_WITH_TORCH)
  add_executable(looptap_inspect ../torch/inspect/companion/main.cpp)
  target_link_libraries(looptap_inspect PRIVATE looptap::torch nlohmann_json::nlohmann_json)
  target_compile_options(looptap_inspect PRIVATE -O0) # it only parses and prints
  set_target_properties(looptap_inspect PROPERTIES OUTPUT_NAME looptap-inspect
    RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/lib/looptap>
    INSTALL_RPATH $ORIGIN/.. INSTALL_RPATH_USE_LINK_PATH ON)

  file(GLOB sources CONFIGURE_DEPENDS ../torch/preload/*.cpp)
  add_library(looptap_preload MODULE ${sources})
  target_link_libraries(looptap_preload PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,looptap_torch> ${CMAKE_DL_LIBS})
  target_include_directories(looptap_preload PRIVATE ${PROJECT_SOURCE_DIR}/core)
  set_target_properties(looptap_preload PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/lib/looptap>
    INSTALL_RPATH $ORIGIN/.. INSTALL_RPATH_USE_LINK_PATH ON)

  add_library(looptap_children MODULE children/children.c)
  target_link_options(looptap_children PRIVATE LINKER:-z,initfirst)
  set_target_properties(looptap_children PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/lib/looptap>)
  if(LOOPTAP_INSTALL)
    install(TARGETS looptap_inspect looptap_preload looptap_children DESTINATION lib/looptap)
  endif()
endif()
