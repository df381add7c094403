# Finds Kokkos and sets PCOMM_HAVE_KOKKOS and PCOMM_KOKKOS_HAS_CUDA. Only the examples and tests of
# <pcomm/kokkos.hpp> need it: the header is installed either way.

set(PCOMM_KOKKOS AUTO CACHE STRING "Build the Kokkos examples and tests: AUTO, ON or OFF")
set(PCOMM_HAVE_KOKKOS OFF)
if(NOT PCOMM_KOKKOS OR NOT (PCOMM_BUILD_TESTS OR PCOMM_BUILD_EXAMPLES))
  return()
endif()

check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  pcomm_go_without(PCOMM_KOKKOS "no C++ compiler was found")
  return()
endif()
enable_language(CXX)
set(CMAKE_CXX_EXTENSIONS OFF) # Kokkos 3 warns otherwise
find_package(Kokkos QUIET)
if(NOT TARGET Kokkos::kokkos)
  pcomm_go_without(PCOMM_KOKKOS "Kokkos was not found")
  return()
endif()

set(PCOMM_KOKKOS_HAS_CUDA OFF)
if("CUDA" IN_LIST Kokkos_DEVICES)
  if(NOT PCOMM_HAVE_CUDA)
    pcomm_go_without(PCOMM_KOKKOS "this Kokkos uses CUDA, and pcomm is being built without it")
    return()
  endif()
  set(PCOMM_KOKKOS_HAS_CUDA ON)
endif()

# The Kokkos in Debian's Trilinos 13 gives its target a folder that does not exist.
if(Kokkos_INCLUDE_DIRS AND TARGET trilinos_kokkoscore)
  set_target_properties(Kokkos::kokkos PROPERTIES INTERFACE_INCLUDE_DIRECTORIES
                        "${Kokkos_INCLUDE_DIRS}")
endif()
set(PCOMM_HAVE_KOKKOS ON)

# Applies to the tests of the current folder. A Kokkos with CUDA cannot start where there is no GPU.
function(pcomm_skip_without_gpu_for_kokkos)
  if(PCOMM_KOKKOS_HAS_CUDA)
    get_directory_property(tests TESTS)
    set_tests_properties(${tests} PROPERTIES LABELS gpu SKIP_REGULAR_EXPRESSION
                         "libcuda.so.1: cannot open|cudaErrorNoDevice|cudaErrorInsufficientDriver")
  endif()
endfunction()
