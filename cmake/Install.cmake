# Installs the libraries, the headers, the CMake package and the pkg-config files. None of them
# names the prefix, so the tree can be moved.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/pcomm)
set(generated ${PROJECT_BINARY_DIR}/package)

install(TARGETS pcomm pcomm_static EXPORT pcomm INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/pcomm TYPE INCLUDE)
configure_file(cmake/built_for.h.in ${generated}/built_for.h @ONLY)
install(FILES ${generated}/built_for.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/pcomm/detail)
install(EXPORT pcomm NAMESPACE pcomm:: FILE pcommTargets.cmake DESTINATION ${package_dir})

configure_file(cmake/pcommConfig.cmake.in ${generated}/pcommConfig.cmake @ONLY)
write_basic_package_version_file(${generated}/pcommConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${generated}/pcommConfig.cmake ${generated}/pcommConfigVersion.cmake
              cmake/SameMPI.cmake DESTINATION ${package_dir})

function(pcomm_install_pc name)
  cmake_parse_arguments(PARSE_ARGV 1 pc "" "REQUIRES" "CFLAGS;LIBS;PRIVATE")
  foreach(field CFLAGS LIBS PRIVATE)
    list(JOIN pc_${field} " " pc_${field})
  endforeach()
  file(RELATIVE_PATH to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  string(REGEX REPLACE "/$" "" to_prefix ${to_prefix})
  file(RELATIVE_PATH lib ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
  file(RELATIVE_PATH include ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/pcomm.pc.in ${generated}/${name}.pc @ONLY)
  install(FILES ${generated}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

list(TRANSFORM PCOMM_DEFINITIONS PREPEND -D OUTPUT_VARIABLE defines)
pcomm_install_pc(pcomm CFLAGS [[-I${includedir}]] ${defines}
                 LIBS [[-L${libdir} -Wl,-rpath,${libdir} -lpcomm]] PRIVATE ${PCOMM_STATIC_NEEDS})
# With both libraries in one folder, -lpcomm would take the shared one even under --static.
pcomm_install_pc(pcomm-static CFLAGS [[-I${includedir}]] ${defines}
                 LIBS [[${libdir}/libpcomm.a]] ${PCOMM_STATIC_NEEDS})

if(PCOMM_HAVE_FORTRAN)
  install(TARGETS pcomm_fortran EXPORT pcomm_fortran
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/pcomm/fortran)
  install(DIRECTORY ${PCOMM_MODULE_DIR}/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/pcomm/fortran)
  install(EXPORT pcomm_fortran NAMESPACE pcomm:: FILE pcommFortranTargets.cmake
          DESTINATION ${package_dir})
  pcomm_install_pc(pcomm-fortran REQUIRES pcomm CFLAGS [[-I${includedir}/pcomm/fortran]]
                   LIBS [[-L${libdir} -lpcomm_fortran]])
endif()

if(PCOMM_HAVE_PETSC)
  install(TARGETS pcomm_petsc LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

if(PROJECT_IS_TOP_LEVEL)
  install(FILES README.md TYPE DOC OPTIONAL)
  install(DIRECTORY docs TYPE DOC OPTIONAL)
endif()
