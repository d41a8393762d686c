# What the core and the built-in plugins share. Each of them links a copy, so it holds no state. It
# is installed as source, and is not public.
add_library(looptap_support STATIC)
set_target_properties(looptap_support PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(folder debug fmt system text)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  target_sources(looptap_support PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()
target_include_directories(looptap_support PUBLIC ..)
target_include_directories(looptap_support SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(looptap_support PUBLIC
  looptap::plugin Boost::headers nlohmann_json::nlohmann_json Threads::Threads ZLIB::ZLIB)
