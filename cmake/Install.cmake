# Everything installed finds the rest by relative paths, so that a prefix can be moved.
include(CMakePackageConfigHelpers)
set(templates ${CMAKE_CURRENT_LIST_DIR}/package)
set(staged ${PROJECT_BINARY_DIR}/package)

install(TARGETS libferry ferry_static ferry-rank)
install(FILES include/ferry.h TYPE INCLUDE)

# What libferry.a needs besides.
set(static_libraries pthread ${CMAKE_DL_LIBS} rt)
if(TARGET ferry_verbs)
  list(PREPEND static_libraries ibverbs)
endif()
list(TRANSFORM static_libraries PREPEND -l OUTPUT_VARIABLE static_flags)
list(JOIN static_flags " " static_flags)
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})

configure_file(${templates}/ferry.pc.in ${staged}/ferry.pc @ONLY)
configure_file(${templates}/ferry-config.cmake.in ${staged}/ferry-config.cmake @ONLY)
write_basic_package_version_file(${staged}/ferry-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${staged}/ferry.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${staged}/ferry-config.cmake ${staged}/ferry-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/ferry)

if(FERRY_CARD)
  return()
endif()

install(TARGETS ferry ferryd)
install(DIRECTORY scenarios DESTINATION ${CMAKE_INSTALL_DATADIR}/ferry)
install(DIRECTORY tests/findings DESTINATION ${CMAKE_INSTALL_DATADIR}/ferry OPTIONAL
        FILES_MATCHING PATTERN *.ini)
install(FILES README.md TYPE DOC OPTIONAL)
install(DIRECTORY docs TYPE DOC PATTERN man EXCLUDE)
install(DIRECTORY examples TYPE DOC OPTIONAL FILES_MATCHING PATTERN *.c)
install(FILES docs/man/libferry.3 DESTINATION ${CMAKE_INSTALL_MANDIR}/man3)

# The unit alone holds an absolute path, which is known only once --prefix has been given.
set(FERRY_UNIT_PREFIX "" CACHE PATH "Where the systemd unit looks for ferry, if not in the prefix")
install(CODE "
  set(prefix \"${FERRY_UNIT_PREFIX}\")
  if(NOT prefix)
    set(prefix \"\${CMAKE_INSTALL_PREFIX}\")
  endif()
  get_filename_component(prefix \"\${prefix}\" ABSOLUTE)
  get_filename_component(bindir \"${CMAKE_INSTALL_BINDIR}\" ABSOLUTE BASE_DIR \"\${prefix}\")
  configure_file(\"${PROJECT_SOURCE_DIR}/runtime/ferryd/ferryd.service.in\" \"${staged}/ferryd.service\" @ONLY)")
install(FILES ${staged}/ferryd.service DESTINATION lib/systemd/system)

# The programs write their own manual pages.
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(OUTPUT ${staged}/man/man1/ferry.1
    COMMAND ${CMAKE_COMMAND} -DBIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} -DOUTPUT=${staged}/man
            -P ${CMAKE_CURRENT_LIST_DIR}/ManPages.cmake
    DEPENDS ferry ferryd ${CMAKE_CURRENT_LIST_DIR}/ManPages.cmake
    COMMENT "Writing the manual pages" VERBATIM)
  add_custom_target(man_pages ALL DEPENDS ${staged}/man/man1/ferry.1)
  install(DIRECTORY ${staged}/man/ TYPE MAN)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_CONTACT "The ferry project" CACHE STRING "The maintainer of the .deb")
set(CPACK_PACKAGE_DESCRIPTION
    "The proxy daemon, the library for ranks, and the simulator, fuzzer and\ncluster checks that test them.")
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS OFF)
# Both are loaded only when needed.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ibverbs-providers, libfabric1")
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
