ferry_layer(validation_report SOURCES report.c report_html.c report_text.c report_verdict.c
  USES ferry_output ferry_runtime)

ferry_layer(validate
  SOURCES
    agent.c
    bench_nodes.c
    bench_work.c
    spawner.c
    listener.c
    node_set.c
    launcher.c
    leader.c
    control.c
    rendezvous.c
    nodes.c
    pairs.c
    parts.c
    runs.c
    subjects.c
    tasks.c
    work.c
  USES ferry_validation_report ferry_stat ferry_bench ferry_conformance ferry_doctor ferry_fuzz)

# The program finds the shipped files from its own directory, here and once installed.
file(RELATIVE_PATH bin_to_data ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/ferry)
target_compile_definitions(ferry_validate PRIVATE FERRY_BIN_TO_DATA="${bin_to_data}")
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/ferry)
foreach(directory scenarios tests/findings)
  get_filename_component(name ${directory} NAME)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${directory} ${PROJECT_BINARY_DIR}/share/ferry/${name}
       SYMBOLIC)
endforeach()
