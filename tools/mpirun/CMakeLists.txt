ferry_layer(mpirun SOURCES launch.c trial.c USES ferry_stat)

# The program finds these from its own directory, here and once installed.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH bin_to_data ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR})
target_compile_definitions(ferry_mpirun PRIVATE FERRY_BIN_TO_LIB="${bin_to_lib}"
                           FERRY_BIN_TO_SHARE="${bin_to_data}"
                           FERRY_LIBFABRIC="${LIBFABRIC_LIBDIR}/libfabric.so.1")
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/ferry)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/mpi-check.c ${PROJECT_BINARY_DIR}/share/ferry/mpi-check.c
     SYMBOLIC)
install(FILES mpi-check.c DESTINATION ${CMAKE_INSTALL_DATADIR}/ferry)
