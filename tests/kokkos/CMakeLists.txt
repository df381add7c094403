if(NOT PCOMM_HAVE_KOKKOS)
  return()
endif()

pcomm_add_suite(kokkos SOURCES kokkos.cpp kinds.cpp moving.cpp kernels.cpp LIBRARIES Kokkos::kokkos)
pcomm_add_suite(kokkos_lifetimes SOURCES lifetimes.cpp
                LIBRARIES Kokkos::kokkos -Wl,--wrap=pcomm_wait,--wrap=pcomm_channel_free)
foreach(ranks 1 3)
  if(PCOMM_KOKKOS_HAS_CUDA)
    pcomm_add_run(kokkos GPU ${ranks})
    pcomm_add_run(kokkos_lifetimes GPU ${ranks} PATHS packets)
  else()
    pcomm_add_run(kokkos HOST ${ranks} PATHS shm)
    pcomm_add_run(kokkos_lifetimes HOST ${ranks} PATHS shm)
  endif()
endforeach()
if(PCOMM_KOKKOS_HAS_CUDA)
  pcomm_add_run(kokkos GPU_PORT 2)
endif()
pcomm_skip_without_gpu_for_kokkos()

# What scripts/kokkos-test builds.
add_custom_target(kokkos_programs DEPENDS test_kokkos test_kokkos_lifetimes
                                          $<TARGET_NAME_IF_EXISTS:kokkos_stencil>)
