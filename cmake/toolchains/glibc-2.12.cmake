# gcc 7 against glibc 2.12, for RHEL 6 and later. ci/tarball makes both directories:
#   OLD_TOOLCHAIN  conda-forge's compiler and system root
#   OLD_LIBRARIES  the only other headers and libraries that the build may see
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES OLD_TOOLCHAIN OLD_LIBRARIES)
set(CMAKE_C_COMPILER ${OLD_TOOLCHAIN}/bin/x86_64-conda-linux-gnu-gcc)

set(CMAKE_FIND_ROOT_PATH ${OLD_LIBRARIES})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(ENV{PKG_CONFIG_LIBDIR} ${OLD_LIBRARIES}/lib/pkgconfig)
set(ENV{PKG_CONFIG_PATH} "")
set(CMAKE_C_STANDARD_INCLUDE_DIRECTORIES ${OLD_LIBRARIES}/include)

# The inline string functions of this glibc trip -Wconversion.
set(CMAKE_C_FLAGS_INIT "-D__NO_STRING_INLINES -Werror=implicit-function-declaration")

# The libibverbs that is linked against is this machine's, whose own needs are not the node's.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-L${OLD_LIBRARIES}/lib -Wl,--allow-shlib-undefined,--as-needed")
set(CMAKE_SHARED_LINKER_FLAGS_INIT "-L${OLD_LIBRARIES}/lib -Wl,--as-needed")
