# ferry_layer(NAME SOURCES file... [USES target...])
#
# Makes the static library ferry_NAME from the current directory. Its headers are included by
# their path from the root ("core/api/fabric.h"), but that path resolves only for targets that link
# the layer, so an include that points away from core/ does not compile. With no sources, it is
# only those headers.
function(ferry_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;USES")
  file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(view ${PROJECT_BINARY_DIR}/layers/${name})
  get_filename_component(parent ${view}/${path} DIRECTORY)
  file(REMOVE_RECURSE ${view}) # The layer may have moved.
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/${path} SYMBOLIC)

  if(NOT layer_SOURCES)
    add_library(ferry_${name} INTERFACE)
    target_include_directories(ferry_${name} INTERFACE $<BUILD_INTERFACE:${view}>)
    return()
  endif()
  add_library(ferry_${name} STATIC ${layer_SOURCES})
  target_include_directories(ferry_${name} PUBLIC $<BUILD_INTERFACE:${view}>)
  target_link_libraries(ferry_${name} PUBLIC ${layer_USES})
endfunction()
