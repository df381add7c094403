add_example(particles main.c cpu.c with_mpi.c with_pcomm.c CUDA gpu.cu)

# Two peers, and steps left after the graphs; a peer across an edge, and many empty messages.
test_example(particles ring RANKS 3 ON cpu gpu ARGS --side 12 --speed 30 --steps 45 --repeats 1)
test_example(particles sparse RANKS 4 ON cpu gpu ARGS --side 2 --speed 40 --steps 25 --repeats 1
             --graph 0)
test_example(particles alone RANKS 1 ON cpu ARGS --side 3 --steps 5 --repeats 1)
