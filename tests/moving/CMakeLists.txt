pcomm_add_suite(moving SOURCES counts.c mixed.c movables.c random.c slots.c
                GPU_SOURCES kernels.cu SIM_SOURCES kernels_sim.c
                HOST 1 3 SIM 1 2 GPU 1 3 SIM_PORT 2 GPU_PORT 2)
foreach(variant SIM GPU)
  pcomm_add_run(moving ${variant} 2 AS gates PATHS gates ENV TEST_ONLY=random)
  pcomm_add_run(moving ${variant}_PORT 2 AS gates ENV PCOMM_GPU_WAIT=stream TEST_ONLY=only_the_count,a_count)
endforeach()
