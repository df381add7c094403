if(NOT PCOMM_HAVE_FORTRAN)
  return()
endif()

# With Ninja, CMake 3.25 does not rebuild a file when a module of another target has changed.
file(GLOB sources *.f90)
file(GLOB modules ${PROJECT_SOURCE_DIR}/src/fortran/*.f90 support.f90)
set_source_files_properties(${sources} PROPERTIES OBJECT_DEPENDS "${modules}")

add_library(test_fortran_support STATIC support.f90)
target_link_libraries(test_fortran_support PUBLIC pcomm::fortran)
add_executable(test_fortran views.f90 elements.f90 handles.f90 moving.f90 patterns.f90 main.f90)
target_link_libraries(test_fortran PRIVATE test_fortran_support)
foreach(ranks 1 3)
  pcomm_add_mpi_test(NAME fortran.${ranks} RANKS ${ranks} COMMAND test_fortran LABELS host
                     ENV PCOMM_INTERFACE=lo)
endforeach()

# One program, on the simulated GPU and on CUDA's runtime. In the first, the core's own objects take
# the place of libpcomm, and cuda_sim.c that of the simulator's calls for the C harness.
add_library(test_fortran_device STATIC cuda.f90 device.f90)
target_link_libraries(test_fortran_device PRIVATE test_fortran_support)
add_executable(test_fortran_sim cuda_sim.c
               $<FILTER:$<TARGET_OBJECTS:pcomm_sim>,EXCLUDE,/device[.]c>)
target_include_directories(test_fortran_sim PRIVATE .. ${CHECK_INCLUDE_DIRS})
target_link_libraries(test_fortran_sim PRIVATE test_fortran_device pcomm_core)
set(variants sim)
if(PCOMM_HAVE_CUDA)
  add_executable(test_fortran_gpu slots.cu)
  target_link_libraries(test_fortran_gpu PRIVATE test_fortran_device pcomm::fortran)
  list(APPEND variants gpu)
else()
  add_test(NAME fortran.gpu COMMAND ${CMAKE_COMMAND} -E echo "skipped: built without CUDA")
  set_tests_properties(fortran.gpu PROPERTIES LABELS gpu SKIP_REGULAR_EXPRESSION skipped)
endif()
foreach(variant IN LISTS variants)
  set(program test_fortran_${variant})
  set_target_properties(${program} PROPERTIES LINKER_LANGUAGE Fortran)
  pcomm_add_mpi_test(NAME fortran.${variant}.3 RANKS 3 COMMAND ${program} LABELS ${variant})
  pcomm_add_mpi_test(NAME fortran.${variant}_port.2 RANKS 2 COMMAND ${program} LABELS ${variant}
                     ENV PCOMM_RANKS_PER_NODE=1)
endforeach()

if(CMAKE_Fortran_COMPILER_ID STREQUAL "GNU")
  add_test(NAME fortran.copies COMMAND ${CMAKE_Fortran_COMPILER} -fsyntax-only -I${PCOMM_MODULE_DIR}
                                       ${CMAKE_CURRENT_SOURCE_DIR}/copies.f90)
  set_tests_properties(fortran.copies PROPERTIES FAIL_REGULAR_EXPRESSION "f90:[1-8]:"
                       PASS_REGULAR_EXPRESSION "f90:9:.*needs_a_target.*f90:10:.*needs_a_target")
endif()
