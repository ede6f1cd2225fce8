ferry_layer(runtime SOURCES adapter_plan.c counted_memory.c devices.c idle.c proxy.c topology.c USES ferry_settings ferry_scif)
# A backend whose library is missing is simply not there.
foreach(backend verbs ofi)
  string(TOUPPER ${backend} name)
  target_link_libraries(ferry_runtime PUBLIC $<TARGET_NAME_IF_EXISTS:ferry_${backend}>)
  target_compile_definitions(ferry_runtime PUBLIC FERRY_HAS_${name}=$<TARGET_EXISTS:ferry_${backend}>)
endforeach()

add_subdirectory(libferry)
if(NOT FERRY_CARD)
  add_subdirectory(ferryd)
endif()
