target_sources(pcomm_core PRIVATE accumulate.c bounce.c dots_mover.c mover.c peers.c proof.c route.c
                                  sizing.c table.c trace.c)
if(PCOMM_HAVE_CUDA)
  target_sources(pcomm_backend PRIVATE dots.cu fetch.cu kernels.cu stamps.cu)
else()
  target_sources(pcomm_backend PRIVATE allreduce_none.c kernels_none.c)
endif()
