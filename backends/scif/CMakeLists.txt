find_package(Threads REQUIRED)
include(GNUInstallDirs)

ferry_layer(scif SOURCES scif_bus.c scif_dial.c scif_endpoint.c scif_library.c scif_ring.c
            USES ferry_os Threads::Threads ${CMAKE_DL_LIBS})
# Only for the declarations in scif.h, which are those of the real library.
target_include_directories(ferry_scif PRIVATE ${PROJECT_SOURCE_DIR}/backends/scif_shim)
target_compile_definitions(ferry_scif PRIVATE FERRY_LIBDIR="${CMAKE_INSTALL_LIBDIR}"
                           FERRY_FULL_LIBDIR="${CMAKE_INSTALL_FULL_LIBDIR}")
if(TARGET scif)
  add_dependencies(ferry_scif scif)
endif()
