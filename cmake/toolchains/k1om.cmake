# Cross-compiles for Xeon Phi x100 cards with the gcc of Intel's MPSS SDK:
#
#     cmake -B build-card --toolchain cmake/toolchains/k1om.cmake [-DMPSS_ROOT=/opt/mpss/3.8.6]
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR k1om)
set(FERRY_CARD ON CACHE BOOL "Build only what runs on a card")

if(NOT MPSS_ROOT)
  file(GLOB installed /opt/mpss/*)
  list(SORT installed COMPARE NATURAL)
  list(POP_BACK installed MPSS_ROOT)
endif()
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES MPSS_ROOT)

set(CMAKE_C_COMPILER
    ${MPSS_ROOT}/sysroots/x86_64-mpsssdk-linux/usr/bin/k1om-mpss-linux/k1om-mpss-linux-gcc)
if(NOT EXISTS ${CMAKE_C_COMPILER})
  message(FATAL_ERROR "There is no k1om-mpss-linux-gcc under MPSS_ROOT ('${MPSS_ROOT}'). Install "
                      "the package mpss-sdk-k1om, or give its directory as -DMPSS_ROOT=DIRECTORY.")
endif()

# Nothing of the host's: the verbs backend is built only if the card's root has libibverbs.
set(CMAKE_SYSROOT ${MPSS_ROOT}/sysroots/k1om-mpss-linux)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(ENV{PKG_CONFIG_LIBDIR} ${CMAKE_SYSROOT}/usr/lib64/pkgconfig)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
set(ENV{PKG_CONFIG_PATH} "")
