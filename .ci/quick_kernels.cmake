# For a machine with no GPU, where kernels are compiled but never run. Optimising is four fifths of
# their cost, so only the library's own are optimised, and those whose PTX a test reads.
set(optimised $<OR:$<STREQUAL:$<TARGET_PROPERTY:NAME>,pcomm_backend>,$<BOOL:$<TARGET_PROPERTY:CUDA_PTX_COMPILATION>>>)
add_compile_options($<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<NOT:${optimised}>>:${PCOMM_QUICK_KERNELS}>)
