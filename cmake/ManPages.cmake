# Run as a script with BIN, the directory of the programs, and OUTPUT.
function(write_page page program)
  execute_process(COMMAND ${BIN}/${program} ${ARGN} OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
  file(WRITE ${OUTPUT}/${page} "${text}")
endfunction()

file(REMOVE_RECURSE ${OUTPUT})
execute_process(COMMAND ${BIN}/ferry help commands OUTPUT_VARIABLE commands
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\n" ";" commands ${commands})
foreach(command ${commands})
  write_page(man1/ferry-${command}.1 ferry help ${command} --man)
endforeach()
write_page(man5/ferry-scenario.5 ferry help scenario --man)
write_page(man5/ferry-settings.5 ferry help settings --man)
write_page(man8/ferryd.8 ferryd --help-man)
write_page(man1/ferry.1 ferry help --man)
