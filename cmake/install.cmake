# Installation, the CMake package and the CPack archive. All paths in them are relative.

include(CMakePackageConfigHelpers)
set(package_folder lib/cmake/looptap)

if(SKBUILD)
  set(without_links NAMELINK_SKIP) # a wheel cannot hold a link
endif()

# looptap_export(NAME) installs looptap_NAME as looptap::NAME, in a targets file of its own.
function(looptap_export name)
  set_target_properties(looptap_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS looptap_${name} EXPORT ${name}
    RUNTIME DESTINATION bin ARCHIVE DESTINATION lib LIBRARY DESTINATION lib ${without_links})
  install(EXPORT ${name} NAMESPACE looptap:: FILE looptap-${name}.cmake DESTINATION ${package_folder})
  export(EXPORT ${name} NAMESPACE looptap::
    FILE ${PROJECT_BINARY_DIR}/${package_folder}/looptap-${name}.cmake)
endfunction()

foreach(name plugin core torch cli)
  if(TARGET looptap_${name})
    looptap_export(${name})
  endif()
endforeach()
install(DIRECTORY core/include/looptap DESTINATION include)
install(DIRECTORY schemas configs DESTINATION share/looptap)
install(DIRECTORY core/python DESTINATION share/looptap PATTERN __pycache__ EXCLUDE)
# The part that needs LibTorch, and the headers that it includes, to be built at first use.
install(DIRECTORY core/support core/torch DESTINATION share/looptap/src/core)
install(DIRECTORY core/base core/bridge core/config core/formats core/infer core/stacks
  DESTINATION share/looptap/src/core FILES_MATCHING PATTERN *.hpp)
configure_file(cmake/torch_part.cmake ${package_folder}/torch_part.cmake COPYONLY)
install(FILES cmake/torch_part.cmake DESTINATION ${package_folder})

configure_file(cmake/looptap-config.cmake.in ${package_folder}/looptap-config.cmake @ONLY)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/${package_folder}/looptap-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/${package_folder}/looptap-config.cmake
              ${PROJECT_BINARY_DIR}/${package_folder}/looptap-config-version.cmake
  DESTINATION ${package_folder})

if(SKBUILD)
  install(DIRECTORY core/python/ DESTINATION ${SKBUILD_PLATLIB_DIR}
    PATTERN __pycache__ EXCLUDE PATTERN boot EXCLUDE)
endif()
if(LOOPTAP_TOOLCHAIN)
  # Last, since it works on all that has been installed.
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${LOOPTAP_TOOLCHAIN}/bin/python]]
    [[${PROJECT_SOURCE_DIR}/packaging/bundle.py]] \"\${CMAKE_INSTALL_PREFIX}\")")
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
