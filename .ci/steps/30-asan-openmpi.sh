# shellcheck shell=bash
# A build without CUDA, against Open MPI, under the address, leak and undefined-behaviour sanitizers.
# packages: ninja-build pkg-config openmpi-bin libopenmpi-dev check libjson-c-dev libibverbs-dev libfabric-dev

export UBSAN_OPTIONS=print_stacktrace=1
# The tests that are left out need a GPU, do not depend on the build, or have a step of their own.
scripts/test --mpi openmpi --build "$CI_BUILD/asan-openmpi" \
  -DPCOMM_WERROR=ON -DPCOMM_CUDA=OFF -DPCOMM_SANITIZE=address,undefined \
  -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG=-O1 -- -LE 'gpu|model|petsc' -E '^(docs|scripts)'
