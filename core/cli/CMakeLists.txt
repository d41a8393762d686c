file(GLOB templates CONFIGURE_DEPENDS templates/*)
looptap_embed(templates.inc ${templates})

file(GLOB sources CONFIGURE_DEPENDS ../analysis/dumps/*.cpp ../formats/npz/*.cpp)
add_library(looptap_dumps STATIC ${sources})
target_link_libraries(looptap_dumps PUBLIC looptap_formats PRIVATE ${LOOPTAP_ZIP_LIBRARY})
target_include_directories(looptap_dumps SYSTEM PRIVATE ${LOOPTAP_ZIP_INCLUDE})

file(GLOB sources CONFIGURE_DEPENDS *.cpp libtorch/*.cpp tuning/*.cpp ../analysis/comparison/*.cpp)
add_executable(looptap_cli ${sources})
add_executable(looptap::cli ALIAS looptap_cli)
set_target_properties(looptap_cli PROPERTIES OUTPUT_NAME looptap)
target_include_directories(looptap_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(looptap_cli PRIVATE looptap_internals looptap_analysis looptap_dumps CLI11::CLI11 Boost::headers
  ${LOOPTAP_ELF_LIBRARY})
target_include_directories(looptap_cli SYSTEM PRIVATE ${LOOPTAP_ELF_INCLUDE})
target_compile_definitions(looptap_cli PRIVATE LOOPTAP_LIBTORCH_VERSION="${LOOPTAP_LIBTORCH_VERSION}"
  LOOPTAP_OLDEST_LIBTORCH="${LOOPTAP_OLDEST_LIBTORCH}"
  LOOPTAP_CORE_LIBRARY="$<TARGET_SONAME_FILE_NAME:looptap_core>")
add_dependencies(looptap_cli looptap_core looptap_built_ins)
target_compile_options(looptap_cli PRIVATE -O0) # it only parses and prints, and CLI11 is slow to optimise
set_target_properties(looptap_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

set(helpers looptap_children)
add_library(looptap_children MODULE children/children.c)
target_link_options(looptap_children PRIVATE LINKER:-z,initfirst)

# Without these two, the command builds them at first use.
if(LOOPTAP_WITH_TORCH)
  list(APPEND helpers looptap_inspect looptap_preload)
  add_executable(looptap_inspect)
  looptap_add_torch_units(looptap_inspect ${PROJECT_SOURCE_DIR} inspect)
  target_link_libraries(looptap_inspect PRIVATE looptap::torch)
  target_compile_options(looptap_inspect PRIVATE -O0) # it only parses and prints
  set_target_properties(looptap_inspect PROPERTIES OUTPUT_NAME looptap-inspect)

  add_library(looptap_preload MODULE)
  looptap_add_torch_units(looptap_preload ${PROJECT_SOURCE_DIR} preload)
  target_link_libraries(looptap_preload PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,looptap_torch> ${CMAKE_DL_LIBS})
  set_target_properties(looptap_inspect looptap_preload PROPERTIES
    INSTALL_RPATH $ORIGIN/.. INSTALL_RPATH_USE_LINK_PATH ON)
endif()
set_target_properties(${helpers} PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/lib/looptap>
  LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/lib/looptap>)
if(LOOPTAP_INSTALL)
  install(TARGETS ${helpers} DESTINATION lib/looptap)
endif()
