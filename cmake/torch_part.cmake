# Compiles the part that needs LibTorch. looptap's own build uses this file, and so does a user's,
# through find_package.

set(LOOPTAP_OLDEST_LIBTORCH 2.7)

# Adds the lines of core/torch/units.txt that are for one of `users`, as in "all|library".
function(looptap_add_torch_units target root users)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  target_include_directories(${target} PRIVATE ${root}/core)
  # LibTorch's profiler headers have members that only a debug build of it has.
  target_compile_definitions(${target} PRIVATE NDEBUG)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${root}/core/torch/units.txt)
  file(STRINGS ${root}/core/torch/units.txt units REGEX "^(${users}) ")
  foreach(unit IN LISTS units)
    string(REPLACE " " ";" folders ${unit})
    list(POP_FRONT folders)
    list(GET folders 0 first)
    string(MAKE_C_IDENTIFIER ${first} group)
    foreach(folder IN LISTS folders)
      file(GLOB sources CONFIGURE_DEPENDS ${root}/core/torch/${folder}/*.cpp)
      target_sources(${target} PRIVATE ${sources})
      set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
    endforeach()
  endforeach()
endfunction()

function(looptap_add_torch_library root)
  add_library(looptap_torch STATIC ${ARGN})
  add_library(looptap::torch ALIAS looptap_torch)
  looptap_add_torch_units(looptap_torch ${root} "all|library")
  target_link_libraries(looptap_torch PUBLIC looptap::core torch PRIVATE ${CMAKE_DL_LIBS})
endfunction()
