if(NOT PCOMM_HAVE_PETSC)
  return()
endif()

# It counts the plug-in's calls of libpcomm by defining them too.
add_executable(petsc_forests forests.c twins.c)
target_include_directories(petsc_forests PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(petsc_forests PRIVATE PkgConfig::PCOMM_PETSC MPI::MPI_C ${CMAKE_DL_LIBS})
set_target_properties(petsc_forests PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(petsc_forests pcomm_petsc)

set(plugin $<TARGET_FILE:pcomm_petsc>)
set(forests petsc_forests -dll_append ${plugin})
pcomm_add_mpi_test(NAME petsc.forests.2 RANKS 2 COMMAND ${forests} LABELS petsc)
pcomm_add_mpi_test(NAME petsc.forests.nodes.3 RANKS 3 COMMAND ${forests} LABELS petsc
                   ENV PCOMM_RANKS_PER_NODE=2)
set_tests_properties(petsc.forests.2 petsc.forests.nodes.3 PROPERTIES
                     FAIL_REGULAR_EXPRESSION "bytes [A-Za-z_]+\\(\\)") # a line of -malloc_dump
if(PCOMM_HAVE_CUDA AND PCOMM_PETSC_HAS_CUDA)
  pcomm_add_mpi_test(NAME petsc.forests.device.3 RANKS 3 LABELS petsc gpu
                     COMMAND petsc_forests -dll_append ${plugin} -device -use_gpu_aware_mpi 0)
endif()

# A run that must stop with a message. A second rank could abort the job before it is printed.
function(add_refusal name message)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "OPTIONS;ENV")
  pcomm_add_mpi_test(NAME petsc.refuses.${name} RANKS 1 LABELS petsc ENV ${arg_ENV}
                     COMMAND petsc_forests -dll_append ${plugin} ${arg_OPTIONS})
  set_tests_properties(petsc.refuses.${name} PROPERTIES PASS_REGULAR_EXPRESSION ${message})
endfunction()
add_refusal(patience "-sf_pcomm_patience must be above 0" OPTIONS -sf_pcomm_patience -1)
add_refusal(setting "pcomm: .*PCOMM_TIMEOUT" ENV PCOMM_TIMEOUT=soon)

# ---- PETSc's own programs, compiled from where they are installed ----

find_package(Python3 3.10 COMPONENTS Interpreter)
string(REGEX MATCH "^[0-9]+\\.[0-9]+" release ${PCOMM_PETSC_VERSION})
find_path(PCOMM_PETSC_EXAMPLES ksp/ksp/tutorials/ex2.c NO_DEFAULT_PATH
          PATHS ${PCOMM_PETSC_PREFIX} ${PCOMM_PETSC_PREFIX}/.. /usr/share/petsc/${release}
          PATH_SUFFIXES share/petsc/examples/src src DOC "The folder src of PETSc's examples")
if(NOT PCOMM_PETSC_EXAMPLES OR NOT Python3_FOUND)
  message(STATUS "pcomm: the tests with PETSc's examples are left out, for want of those or Python")
  return()
endif()

add_custom_target(petsc_examples ALL DEPENDS pcomm_petsc)

# The example must print the same with the plug-in, which starts at least `least` rounds.
function(add_example name source ranks after least)
  string(REGEX REPLACE "/" "_" target petsc_${source})
  if(NOT TARGET ${target})
    add_executable(${target} EXCLUDE_FROM_ALL ${PCOMM_PETSC_EXAMPLES}/${source}.c)
    target_compile_options(${target} PRIVATE -w -O0 -g0 -fno-sanitize=all)
    target_link_libraries(${target} PRIVATE PkgConfig::PCOMM_PETSC MPI::MPI_C m)
    add_dependencies(petsc_examples ${target})
  endif()
  set(MPIEXEC_EXECUTABLE ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/same_output.py ${plugin}
                         ${after} ${least} ${MPIEXEC_EXECUTABLE})
  pcomm_add_mpi_test(NAME petsc.${name} RANKS ${ranks} COMMAND ${target} ${ARGN} LABELS petsc)
endfunction()

# These use most forests once, so pcomm takes over at once. ex8 has only graphs that it leaves to
# PETSc. The rest of that folder have one rank, ignore -sf_type, print nothing or need 64-bit indices.
function(add_forest_test number ranks least)
  add_example(sf.ex${number} vec/is/sf/tests/ex${number} ${ranks} 0 ${least} ${ARGN})
endfunction()
add_forest_test(1 3 1)
add_forest_test(5 3 1 -view -nl 5 -explicit_inverse)
add_forest_test(6 2 1)
add_forest_test(7 2 1)
add_forest_test(8 3 0)
add_forest_test(9 4 1 -world2subs)
add_forest_test(11 2 1)
add_forest_test(12 3 1)
add_forest_test(13 3 1)
add_forest_test(14 4 20)
add_forest_test(16 3 1 -testnum 2)
# After VecScatterRemap, PETSc's own requests still send the old entries here. pcomm would send the
# new ones, as the test's comments expect, so it does not take over.
add_example(sf.ex15 vec/is/sf/tests/ex15 2 100 0)
add_example(sf.tutorial1 vec/is/sf/tutorials/ex1 4 0 10 -test_bcast -test_bcastop -test_reduce
            -test_char -test_degree -test_fetchandop -test_gather -test_scatter -test_embed
            -test_invert)
add_example(sf.tutorial2 vec/is/sf/tutorials/ex2 2 0 1)

# The monitors print 13 digits. On more than two ranks, GAMG's differ from run to run by themselves.
set(monitors -snes_monitor -ksp_monitor)
add_example(ksp.asm ksp/ksp/tutorials/ex2 3 2 30 -m 30 -n 30 -pc_type asm -pc_asm_type basic
            -pc_asm_overlap 2 -ksp_monitor)
# Where pcomm has no route, PETSc carries on.
add_example(ksp.no_route ksp/ksp/tutorials/ex2 2 2 0 -m 30 -n 30 -ksp_monitor)
set_property(TEST petsc.ksp.no_route APPEND PROPERTY ENVIRONMENT PCOMM_ROUTES=memory)
set_tests_properties(petsc.ksp.no_route PROPERTIES PASS_REGULAR_EXPRESSION "lines, with 0 rounds")
add_example(ksp.mg ksp/ksp/tutorials/ex45 4 2 30 -da_refine 2 -pc_type mg -ksp_monitor)
add_example(ksp.gamg ksp/ksp/tutorials/ex45 2 0 30 -da_refine 1 -pc_type gamg -ksp_monitor)
add_example(snes.asm snes/tutorials/ex19 3 2 30 -da_refine 2 -pc_type asm ${monitors})
add_example(snes.mg snes/tutorials/ex19 2 2 30 -da_refine 3 -pc_type mg ${monitors})
add_example(snes.gamg snes/tutorials/ex5 2 100 30 -da_refine 4 -pc_type gamg -ksp_rtol 1e-12
            ${monitors})
