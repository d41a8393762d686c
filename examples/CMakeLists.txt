foreach(source csv.cpp doubling.cpp span_count.c early_stopping.cpp)
  get_filename_component(name ${source} NAME_WE)
  looptap_add_plugin(${name} examples/plugins plugins/${source})
endforeach()

if(LOOPTAP_WITH_TORCH)
  looptap_add_plugin(clip_gradients examples/plugins plugins/clip_gradients.cpp)
  target_link_libraries(looptap_plugin_clip_gradients PRIVATE torch)

  add_executable(plain_loop plain_loop/main.cpp)
  add_executable(fashion_mnist fashion_mnist/main.cpp fashion_mnist/idx.cpp)
  add_executable(port port/port.cpp)
  add_executable(nan_replay nan_replay/main.cpp)
  add_executable(data_parallel data_parallel/main.cpp)
  foreach(example plain_loop fashion_mnist port nan_replay data_parallel)
    target_link_libraries(${example} PRIVATE looptap::torch)
    target_compile_options(${example} PRIVATE -O0) # LibTorch does the work, and they build sooner
  endforeach()
  # Searched last, so only where LibTorch came without Gloo's own headers.
  target_compile_options(data_parallel PRIVATE -idirafter ${CMAKE_CURRENT_SOURCE_DIR}/data_parallel/stand_ins)

  add_executable(unmodified unmodified/main.cpp)
  target_link_libraries(unmodified PRIVATE torch)
  target_compile_options(unmodified PRIVATE -O0)

  target_link_libraries(fashion_mnist PRIVATE ZLIB::ZLIB)
  target_compile_definitions(fashion_mnist PRIVATE
    SHIPPED_DATA="${CMAKE_CURRENT_SOURCE_DIR}/fashion_mnist/data")
endif()
