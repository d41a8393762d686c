# Makes `pip install` and `./dev package` build with a toolchain from conda-forge, whose programs run
# wherever there is glibc 2.28. Without a conda, they use the system's compiler and libraries.

find_program(LOOPTAP_CONDA NAMES micromamba mamba conda)
if(NOT LOOPTAP_CONDA)
  return()
endif()

# make_environment(FOLDER SPECIFICATION ARGUMENT...) makes it, unless it was made from the same text.
function(make_environment folder specification)
  if(EXISTS ${folder}/.made)
    file(READ ${folder}/.made made_from)
  endif()
  if(NOT made_from STREQUAL specification)
    message(STATUS "looptap: setting up ${folder}")
    file(REMOVE_RECURSE ${folder})
    execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND ${LOOPTAP_CONDA} ${ARGN} --yes --quiet --prefix ${folder})
    file(WRITE ${folder}/.made "${specification}")
  endif()
endfunction()

set(LOOPTAP_TOOLCHAIN ${CMAKE_BINARY_DIR}/toolchain)
file(READ ${CMAKE_CURRENT_LIST_DIR}/environment.yml specification)
make_environment(${LOOPTAP_TOOLCHAIN} "${specification}" env create --file ${CMAKE_CURRENT_LIST_DIR}/environment.yml)
set(CMAKE_C_COMPILER ${LOOPTAP_TOOLCHAIN}/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${LOOPTAP_TOOLCHAIN}/bin/x86_64-conda-linux-gnu-g++)

# looptap must share the program's libstdc++, which knows of the exceptions in flight. So it links that
# of GCC 8, the oldest on such a system, and takes only what is newer from the static one.
set(old_runtime ${CMAKE_BINARY_DIR}/old-runtime)
make_environment(${old_runtime} 8 create --no-deps --override-channels --channel conda-forge libstdcxx-ng=8)
file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/runtime/libstdc++.so
  CONTENT "INPUT(\"${old_runtime}/lib/libstdc++.so.6\" -l:terminate.o -l:libstdc++.a)")
execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND ${CMAKE_CXX_COMPILER} -O2 -fPIC
  -c ${CMAKE_CURRENT_LIST_DIR}/terminate.cpp -o ${CMAKE_BINARY_DIR}/runtime/terminate.o)

set(CMAKE_PREFIX_PATH ${LOOPTAP_TOOLCHAIN})
set(CMAKE_FIND_USE_CMAKE_ENVIRONMENT_PATH OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG -ffile-prefix-map=${CMAKE_SOURCE_DIR}=looptap")
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS "-L${CMAKE_BINARY_DIR}/runtime -Wl,--exclude-libs,libstdc++.a")
endforeach()
