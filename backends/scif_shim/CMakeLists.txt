# An emulated libscif. It links nothing of ferry.
find_package(Threads REQUIRED)
include(GNUInstallDirs)

set(sources api connect endpoint engine events files fork link machine maps pages rma space stream
            system tokens views window)
list(TRANSFORM sources REPLACE ".+" "src/\\0.c")
add_library(scif SHARED ${sources})
target_include_directories(scif PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_libraries(scif PRIVATE Threads::Threads)
# Its fork and fault handlers must outlive a dlclose, and no lazy binding may run in them.
target_link_options(scif PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libscif.map
                    LINKER:-z,nodelete LINKER:-z,now)
set_target_properties(scif PROPERTIES VERSION 0.0.1 SOVERSION 0 C_VISIBILITY_PRESET default
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libscif.map)

# The tarball is built against a C library that is older than the kernel calls used here.
include(CheckFunctionExists)
check_function_exists(memfd_create HAVE_MEMFD_CREATE)
if(NOT HAVE_MEMFD_CREATE)
  target_include_directories(scif PRIVATE old_libc)
  target_compile_options(scif PRIVATE -include newer_linux.h)
  target_link_libraries(scif PRIVATE rt)
endif()

# Private directories, so that it never shadows a real libscif.
install(TARGETS scif LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/ferry)
install(FILES scif.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/ferry/scif-shim)
