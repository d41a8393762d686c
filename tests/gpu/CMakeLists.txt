# The small training programs, unmodified and linked. The GPU kit builds this folder too.
option(LOOPTAP_STAND_IN "Train on the simulated accelerator, which hides a real one" ON)

# Each unit pays 14 seconds for LibTorch's headers, so tests/CMakeLists.txt adds its programs to
# these two.
add_library(plain_programs OBJECT train.cpp)
target_link_libraries(plain_programs PUBLIC torch)
add_library(linked_programs OBJECT train.cpp)
target_link_libraries(linked_programs PUBLIC looptap::torch)
target_compile_definitions(linked_programs PRIVATE WITH_LOOPTAP)
foreach(unit plain_programs linked_programs)
  target_compile_options(${unit} PRIVATE -O0 -g1)
endforeach()

add_library(no_stand_in STATIC no_stand_in.cpp)
target_link_libraries(no_stand_in PRIVATE ${CMAKE_DL_LIBS})
set(device no_stand_in)
if(LOOPTAP_STAND_IN)
  add_library(stand_in_device SHARED stand_in.cpp)
  target_link_libraries(stand_in_device PUBLIC torch)
  target_compile_options(stand_in_device PRIVATE -O1)
  # In a script, looptap redirects the calls of the libraries that are named as LibTorch's are.
  set_target_properties(stand_in_device PROPERTIES OUTPUT_NAME c10_stand_in
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
  set(device stand_in_device)
endif()

# add_program(NAME FUNCTION LIBRARY...) makes a program whose main() calls FUNCTION.
function(add_program name function)
  add_executable(${name} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/entry.cpp)
  target_compile_definitions(${name} PRIVATE PROGRAM=${function})
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()
add_program(device_train device_train_main plain_programs ${device})
add_program(linked_device_train device_train_main linked_programs ${device})
