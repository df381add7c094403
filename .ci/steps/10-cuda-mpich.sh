# shellcheck shell=bash
# The release build, with CUDA, against MPICH. Later steps use it too.
# packages: ninja-build pkg-config mpich libmpich-dev check libjson-c-dev libibverbs-dev libfabric-dev spin

scripts/test --mpi mpich --build "$CI_BUILD/cuda-mpich" \
  -DPCOMM_WERROR=ON -DPCOMM_CUDA=ON -DPCOMM_LIBFABRIC=ON -DCMAKE_CUDA_ARCHITECTURES=90-real \
  -DCMAKE_PROJECT_pcomm_INCLUDE="$PWD/.ci/quick_kernels.cmake" -DPCOMM_QUICK_KERNELS="$CI_QUICK_KERNELS"
