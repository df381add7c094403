# Finds a PETSc that uses this build's MPI, and sets PCOMM_HAVE_PETSC and PCOMM_PETSC_HAS_CUDA.

if(PROJECT_IS_TOP_LEVEL)
  set(PCOMM_PETSC AUTO CACHE STRING "Build the PETSc plug-in: AUTO, ON or OFF")
endif()
set(PCOMM_HAVE_PETSC OFF)
if(NOT PCOMM_PETSC)
  return()
endif()

if(PKG_CONFIG_FOUND)
  pkg_check_modules(PCOMM_PETSC QUIET IMPORTED_TARGET PETSc>=3.18)
endif()
if(NOT TARGET PkgConfig::PCOMM_PETSC)
  pcomm_go_without(PCOMM_PETSC "pkg-config found no PETSc of version 3.18 or later")
  return()
endif()

# PETSc's header stops the compiler if mpi.h is not the one that PETSc was configured with. With
# --with-mpi=0 it has an MPI of its own.
cmake_push_check_state(RESET)
set(CMAKE_REQUIRED_QUIET ON)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::PCOMM_PETSC MPI::MPI_C)
check_c_source_compiles("#include <mpi.h>
  #include <petscsys.h>
  #ifdef PETSC_HAVE_MPIUNI
  #error
  #endif
  int main(void) { return 0; }" PCOMM_PETSC_SUITS_MPI)
check_c_source_compiles("#include <petscconf.h>
  _Static_assert(PETSC_USE_SHARED_LIBRARIES && PETSC_HAVE_DYNAMIC_LIBRARIES, \"\");
  int main(void) { return 0; }" PCOMM_PETSC_LOADS_PLUGINS)
check_c_source_compiles("#include <petscversion.h>
  _Static_assert(PETSC_HAVE_CUDA && PETSC_VERSION_GE(3, 20, 0), \"\");
  int main(void) { return 0; }" PCOMM_PETSC_HAS_CUDA)
cmake_pop_check_state()

set(petsc "the PETSc ${PCOMM_PETSC_VERSION} in ${PCOMM_PETSC_PREFIX}")
if(NOT PCOMM_PETSC_SUITS_MPI)
  pcomm_go_without(PCOMM_PETSC "${petsc} was built with another MPI than ${MPI_C_COMPILER}")
elseif(NOT PCOMM_PETSC_LOADS_PLUGINS)
  pcomm_go_without(PCOMM_PETSC "${petsc} has no shared libraries, so it cannot load a plug-in")
else()
  set(PCOMM_HAVE_PETSC ON)
  message(STATUS "pcomm: the plug-in is built for ${petsc}")
endif()
