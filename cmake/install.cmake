# Installation, the CMake package and the CPack archive. All paths in them are relative.

include(CMakePackageConfigHelpers)
set(package_folder lib/cmake/looptap)

# looptap_export(NAME) installs looptap_NAME as looptap::NAME, in a targets file of its own.
function(looptap_export name)
  set_target_properties(looptap_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS looptap_${name} EXPORT ${name}
    RUNTIME DESTINATION bin LIBRARY DESTINATION lib ARCHIVE DESTINATION lib)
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
install(FILES core/python/looptap_dump.py DESTINATION share/looptap/python)

configure_file(cmake/looptap-config.cmake.in ${package_folder}/looptap-config.cmake @ONLY)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/${package_folder}/looptap-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/${package_folder}/looptap-config.cmake
              ${PROJECT_BINARY_DIR}/${package_folder}/looptap-config-version.cmake
  DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
