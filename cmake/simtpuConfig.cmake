# find_package(simtpu) gives the imported target simtpu::simtpu, and simtpu::headers for a program that uses dlopen.
# This file serves an installed tree, and a checkout whose cmake folder simtpu_DIR names. simtpu_LIBRARY may name
# another build of the library.

if(EXISTS "${CMAKE_CURRENT_LIST_DIR}/../Cargo.toml")
  get_filename_component(_simtpu_root "${CMAKE_CURRENT_LIST_DIR}/.." ABSOLUTE)
else()
  get_filename_component(_simtpu_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
endif()
find_library(simtpu_LIBRARY simtpu PATHS "${_simtpu_root}" PATH_SUFFIXES lib target/release target/debug
             NO_DEFAULT_PATH DOC "The path of libsimtpu.so")

if(NOT EXISTS "${simtpu_LIBRARY}")
  set(simtpu_FOUND FALSE)
  set(simtpu_NOT_FOUND_MESSAGE
      "libsimtpu.so was not found: run `cargo build --release` in ${_simtpu_root}, or set simtpu_LIBRARY")
elseif(NOT TARGET simtpu::simtpu)
  add_library(simtpu::headers INTERFACE IMPORTED)
  set_target_properties(simtpu::headers PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_simtpu_root}/include")
  add_library(simtpu::simtpu SHARED IMPORTED)
  set_target_properties(simtpu::simtpu PROPERTIES IMPORTED_LOCATION "${simtpu_LIBRARY}" IMPORTED_SONAME libsimtpu.so
                                                  INTERFACE_LINK_LIBRARIES simtpu::headers)
endif()
unset(_simtpu_root)
