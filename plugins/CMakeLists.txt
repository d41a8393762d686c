# Built-in plugins reach the host only through the public headers, as any other does.

file(GLOB sources CONFIGURE_DEPENDS common/*.cpp)
add_library(looptap_plugins_common STATIC ${sources})
target_include_directories(looptap_plugins_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(looptap_plugins_common PUBLIC looptap_formats)

# add_built_in(NAME SOURCES ... [LINK ...])
function(add_built_in name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  looptap_add_plugin(${name} ${LOOPTAP_PLUGIN_FOLDER} ${arg_SOURCES})
  target_link_libraries(looptap_plugin_${name} PRIVATE ${arg_LINK})
  target_link_options(looptap_plugin_${name} PRIVATE ${LOOPTAP_NO_UNDEFINED})
  # So that it finds its libraries in a program that has not loaded them first.
  set_target_properties(looptap_plugin_${name} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(looptap_core looptap_plugin_${name})
  if(LOOPTAP_INSTALL)
    install(TARGETS looptap_plugin_${name} LIBRARY DESTINATION ${LOOPTAP_PLUGIN_FOLDER})
  endif()
endfunction()

foreach(name always cyclic steps timed)
  add_built_in(${name} SOURCES schedules/${name}.cpp)
endforeach()
add_built_in(json SOURCES handlers/json.cpp LINK looptap_plugins_common)
add_built_in(summary SOURCES handlers/summary.cpp LINK looptap_plugins_common)

file(GLOB sources CONFIGURE_DEPENDS profilers/sys_prof/*.cpp)
add_built_in(sys_prof SOURCES ${sources}
  LINK looptap_plugins_common Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS handlers/flight_recorder/*.cpp)
add_built_in(flight_recorder SOURCES ${sources} LINK looptap_plugins_common)
add_built_in(report SOURCES tracking/report.cpp LINK looptap_plugins_common looptap_analysis)
add_built_in(folder SOURCES stores/folder.cpp LINK looptap_plugins_common)

add_built_in(nan SOURCES debug/nan/nan.cpp LINK looptap_plugins_common looptap_debug)
foreach(name print_forward dump)
  add_built_in(${name} SOURCES debug/${name}.cpp LINK looptap_plugins_common looptap_debug)
endforeach()

foreach(name checkpoint run_record tensorboard)
  file(GLOB sources CONFIGURE_DEPENDS tracking/${name}/*.cpp)
  add_built_in(${name} SOURCES ${sources} LINK looptap_plugins_common Boost::headers)
endforeach()

add_built_in(sheet SOURCES tracking/sheet/sheet.cpp tracking/sheet/csv_sheet.cpp
  LINK looptap_plugins_common)
if(TARGET CURL::libcurl AND TARGET OpenSSL::Crypto)
  add_library(looptap_net STATIC net/http.cpp)
  target_link_libraries(looptap_net PUBLIC looptap_plugins_common CURL::libcurl OpenSSL::Crypto)
  target_compile_definitions(looptap_net PUBLIC LOOPTAP_WITH_NETWORK)
  target_sources(looptap_plugin_sheet PRIVATE tracking/sheet/google_api.cpp
    tracking/sheet/google_sheet.cpp tracking/sheet/service_account.cpp)
  target_link_libraries(looptap_plugin_sheet PRIVATE looptap_net)
  add_built_in(s3 SOURCES stores/s3/s3.cpp stores/s3/s3_client.cpp LINK looptap_net)
else()
  message(STATUS "looptap: Google Sheets and S3 are left out, since they need libcurl and OpenSSL")
endif()

if(LOOPTAP_WITH_TORCH)
  file(GLOB sources CONFIGURE_DEPENDS profilers/torch_prof/*.cpp)
  # LibTorch first: the folder with fmt's headers may hold another LibTorch's too.
  add_built_in(torch_prof SOURCES ${sources} LINK torch looptap_plugins_common)
  # LibTorch's profiler headers have members that only a debug build of it has.
  target_compile_definitions(looptap_plugin_torch_prof PRIVATE NDEBUG)
endif()
