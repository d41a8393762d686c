# One training program, unmodified and linked. The GPU kit builds this folder too.
option(LOOPTAP_STAND_IN "Train on the simulated accelerator, which hides a real one" ON)

add_executable(device_train train.cpp)
target_link_libraries(device_train PRIVATE torch)
add_executable(linked_device_train train.cpp)
target_link_libraries(linked_device_train PRIVATE looptap::torch)
target_compile_definitions(linked_device_train PRIVATE WITH_LOOPTAP)

if(LOOPTAP_STAND_IN)
  add_library(stand_in_device SHARED stand_in.cpp)
  target_link_libraries(stand_in_device PUBLIC torch)
  target_compile_options(stand_in_device PRIVATE -O1)
  target_compile_definitions(stand_in_device INTERFACE WITH_STAND_IN)
endif()
foreach(program device_train linked_device_train)
  target_link_libraries(${program} PRIVATE $<TARGET_NAME_IF_EXISTS:stand_in_device>)
  target_compile_options(${program} PRIVATE -O0 -g1)
endforeach()
