# Run as a script with FERRY (the program) and DOCS. Below their marker, two pages of the manual are
# what `ferry help` prints. Fails if they are not, or with UPDATE=ON makes them so.
set(marker "<!-- The rest is generated: cmake --build build --target reference -->\n")
foreach(topic settings scenarios)
  execute_process(COMMAND ${FERRY} help ${topic} --markdown OUTPUT_VARIABLE tables
                  COMMAND_ERROR_IS_FATAL ANY)
  file(READ ${DOCS}/${topic}.md page)
  string(FIND "${page}" "${marker}" end)
  if(end EQUAL -1)
    message(FATAL_ERROR "docs/${topic}.md has lost its marker: ${marker}")
  endif()
  string(SUBSTRING "${page}" 0 ${end} prose)
  set(current "${prose}${marker}\n${tables}")
  if(UPDATE)
    file(WRITE ${DOCS}/${topic}.md "${current}")
  elseif(NOT page STREQUAL current)
    message(SEND_ERROR "docs/${topic}.md is stale; run: cmake --build build --target reference")
  endif()
endforeach()
