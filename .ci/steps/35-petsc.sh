# shellcheck shell=bash
# The PETSc plug-in, in the build of the step asan-openmpi: against PETSc's own forests, under its
# examples, and once installed.
# packages: ninja-build pkg-config openmpi-bin libopenmpi-dev check mpich libmpich-dev
# packages: libpetsc-real3.18-dev libpetsc3.18-dev-examples

build=$CI_BUILD/asan-openmpi
scripts/test --mpi openmpi --build "$build" -DPCOMM_PETSC=ON \
  -DPCOMM_WERROR=ON -DPCOMM_CUDA=OFF -DPCOMM_SANITIZE=address,undefined \
  -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG=-O1 -- -L petsc -LE gpu

# The step lint has a build for MPICH, which leaves these files out.
mapfile -t sources < <(git ls-files '*petsc*.c')
python3 scripts/tidy.py "$build" "${sources[@]}"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cmake --install "$build" --prefix "$scratch" >/dev/null
OMPI_MCA_pml=ob1 timeout 120 python3 tests/petsc/same_output.py "$scratch"/lib*/libpcomm_petsc.so 2 10 \
  mpiexec.openmpi -n 2 "$build/tests/petsc/petsc_ksp_ksp_tutorials_ex2" -m 30 -n 30 -ksp_monitor

# Debian's PETSc uses Open MPI, so a build for MPICH must leave the plug-in out, and say why.
cmake -S . -B "$scratch/mpich" -GNinja -DMPI_C_COMPILER=mpicc.mpich -DPCOMM_CUDA=OFF -DPCOMM_FORTRAN=OFF \
  -DPCOMM_BUILD_TESTS=OFF -DPCOMM_BUILD_EXAMPLES=OFF -DPCOMM_BUILD_TOOLS=OFF |
  grep 'PCOMM_PETSC is left off, because .* another MPI'
