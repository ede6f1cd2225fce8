# Run as a script with ROOT, VERSION, DIRECTORIES (separated by commas) and OUTPUT. Writes the one
# source file that holds the build id, and leaves it alone if the id is the same.
string(REPLACE "," ";" directories ${DIRECTORIES})
foreach(directory ${directories})
  file(GLOB_RECURSE sources ${ROOT}/${directory}/*.[ch])
  foreach(source ${sources})
    file(SHA1 ${source} hash)
    string(APPEND hashes ${hash})
  endforeach()
endforeach()
string(SHA1 hash "${hashes}")
string(SUBSTRING ${hash} 0 12 hash)
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
#include "os/build.h"

const char ferry_build_version[] = "@VERSION@";
const char ferry_build_id[] = "@VERSION@-@hash@";
]] @ONLY)
