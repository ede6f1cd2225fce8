add_executable(example_hello hello.c)
target_link_libraries(example_hello PRIVATE libferry)
add_executable(example_hello_static hello.c)
target_link_libraries(example_hello_static PRIVATE ferry_static)
set_target_properties(example_hello PROPERTIES OUTPUT_NAME hello)
set_target_properties(example_hello_static PROPERTIES OUTPUT_NAME hello-static)
set_target_properties(example_hello example_hello_static PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
