# Builds simtpu with Cargo, and installs it for C and C++ programs:
#   cmake -B target/cmake && cmake --build target/cmake && cmake --install target/cmake --prefix ~/.local
cmake_minimum_required(VERSION 3.20)
file(STRINGS Cargo.toml version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9.]+" version "${version}")
project(simtpu VERSION ${version} DESCRIPTION "A TPU in a shared library" LANGUAGES C)

set(built "${PROJECT_SOURCE_DIR}/target/release")
find_program(CARGO cargo REQUIRED)
add_custom_target(cargo ALL "${CARGO}" build --release --locked --target-dir "${PROJECT_SOURCE_DIR}/target"
                  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" USES_TERMINAL VERBATIM)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(simtpuConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/simtpu.pc.in simtpu.pc @ONLY)

# The tree may be moved: the command, the package and the pkg-config file find the rest by these relative paths.
install(PROGRAMS "${built}/simtpu" DESTINATION bin)
install(PROGRAMS "${built}/libsimtpu${CMAKE_SHARED_LIBRARY_SUFFIX}" DESTINATION lib)
install(FILES include/simtpu.h DESTINATION include)
install(FILES cmake/simtpuConfig.cmake "${PROJECT_BINARY_DIR}/simtpuConfigVersion.cmake" DESTINATION lib/cmake/simtpu)
install(FILES "${PROJECT_BINARY_DIR}/simtpu.pc" DESTINATION lib/pkgconfig)
