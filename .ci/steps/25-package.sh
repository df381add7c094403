# shellcheck shell=bash
# Installs the release build outside the checkout and uses it as other projects would. With these
# packages, every build also has the Fortran module and the Kokkos tests.
# packages: gfortran libtrilinos-kokkos-dev dpkg-dev file git

build=$CI_BUILD/cuda-mpich
cmake -S . -B "$build" -DPCOMM_FORTRAN=ON -DPCOMM_KOKKOS=ON >/dev/null
# FetchContent compiles the kernels a second time, and they do not run there either.
CUDAFLAGS=$CI_QUICK_KERNELS tests/package/run "$build"
