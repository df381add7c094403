add_example(jacobi main.c cpu.c with_mpi.c with_pcomm.c CUDA gpu.cu)

# Uneven shares that converge; one neighbour on both sides; no neighbour but itself.
test_example(jacobi converges RANKS 3 ON cpu gpu ARGS --grid 7 --repeats 1)
test_example(jacobi pair RANKS 2 ON cpu gpu ARGS --grid 70 --steps 25 --repeats 2 --overlap 1)
test_example(jacobi alone RANKS 1 ON cpu ARGS --grid 12 --steps 20 --repeats 1)
