# The extension for Python. It needs only the headers, of any Python from 3.10 on.
find_path(LOOPTAP_PYTHON_INCLUDE Python.h
  PATH_SUFFIXES python3.13 python3.12 python3.11 python3.10 python3.14 python3.15)
if(NOT LOOPTAP_PYTHON_INCLUDE)
  message(STATUS "looptap: Python scripts cannot be observed, since Python.h was not found (python3-dev)")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(looptap_python MODULE ${sources})
target_include_directories(looptap_python PRIVATE ..)
target_include_directories(looptap_python SYSTEM PRIVATE ${LOOPTAP_PYTHON_INCLUDE})
target_compile_definitions(looptap_python PRIVATE Py_LIMITED_API=0x030a0000)
target_link_libraries(looptap_python PRIVATE looptap::core ${CMAKE_DL_LIBS})
looptap_limit_exports(looptap_python ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(looptap_python PROPERTIES PREFIX "" OUTPUT_NAME python
  LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/lib/looptap>
  INSTALL_RPATH $ORIGIN/.. INSTALL_RPATH_USE_LINK_PATH ON)
if(LOOPTAP_INSTALL)
  install(TARGETS looptap_python DESTINATION lib/looptap)
endif()
