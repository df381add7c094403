# Finds MPI and the optional languages, and sets PCOMM_FOR_MPI and PCOMM_MPI_ABI.

include(${CMAKE_CURRENT_LIST_DIR}/SameMPI.cmake)
pcomm_prefer_same_mpi("${MPI_C_COMPILER}")
find_package(MPI 3.1 REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)
find_package(PkgConfig)

include(CheckCSourceCompiles)
include(CheckLanguage)
include(CheckSymbolExists)
include(CMakePushCheckState)

cmake_push_check_state(RESET)
set(CMAKE_REQUIRED_LIBRARIES MPI::MPI_C)
check_symbol_exists(OPEN_MPI mpi.h PCOMM_FOR_OPEN_MPI)
check_c_source_compiles("#include <mpi.h>
  _Static_assert(MPI_ABI_VERSION > 0, \"\");
  int main(void) { return 0; }" PCOMM_FOR_STANDARD_ABI)
cmake_pop_check_state()

# The numbers are those of the guard in <pcomm/pcomm.h>. The names go into those of packages.
if(PCOMM_FOR_STANDARD_ABI)
  set(PCOMM_FOR_MPI 3)
  set(PCOMM_MPI_ABI mpi-abi CACHE INTERNAL "")
elseif(PCOMM_FOR_OPEN_MPI)
  set(PCOMM_FOR_MPI 2)
  set(PCOMM_MPI_ABI openmpi CACHE INTERNAL "")
else()
  set(PCOMM_FOR_MPI 1)
  set(PCOMM_MPI_ABI mpich CACHE INTERNAL "")
endif()

# An optional part is AUTO, ON or OFF. One that was asked for and cannot be built is an error.
function(pcomm_go_without option reason)
  string(TOUPPER "${${option}}" choice)
  if(NOT choice STREQUAL "AUTO")
    message(FATAL_ERROR "${option} is ${${option}}, but ${reason}")
  endif()
  message(STATUS "pcomm: ${option} is left off, because ${reason}")
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/Cuda.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Fortran.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Kokkos.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Petsc.cmake)
message(STATUS "pcomm: CUDA ${PCOMM_HAVE_CUDA}, Fortran ${PCOMM_HAVE_FORTRAN}, MPI ${MPI_C_COMPILER}")
