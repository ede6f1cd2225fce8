if(NOT TARGET ferry_verbs)
  ferry_layer(sim_verbs SOURCES absent.c USES ferry_sim_device)
  return()
endif()

# The backend's own objects, linked into one that calls the simulator, and shows only its way in.
set(backend ${CMAKE_CURRENT_BINARY_DIR}/backend.o)
set(objects "$<FILTER:$<TARGET_OBJECTS:ferry_verbs>,EXCLUDE,/(system|workers)\\.c\\.o$>")
add_custom_command(OUTPUT ${backend}
  COMMAND ${CMAKE_LINKER} -r -o ${backend} ${objects}
  COMMAND ${CMAKE_OBJCOPY} --redefine-syms=${CMAKE_CURRENT_SOURCE_DIR}/symbols.txt ${backend}
  # Apart, since LLVM's objcopy would look for the old name.
  COMMAND ${CMAKE_OBJCOPY} --keep-global-symbol=ferry_simulated_verbs_open ${backend}
  DEPENDS ferry_verbs symbols.txt
  COMMAND_EXPAND_LISTS VERBATIM)

ferry_layer(sim_verbs SOURCES fabric.c library.c system.c waits.c ${backend}
            USES ferry_sim_device ferry_sim_ibv)
target_include_directories(ferry_sim_verbs
  PRIVATE $<TARGET_PROPERTY:ferry_verbs,INTERFACE_INCLUDE_DIRECTORIES>)
