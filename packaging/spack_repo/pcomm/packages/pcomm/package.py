# ruff: noqa: F403, F405
# mypy: ignore-errors
# Neither linter can see the names that Spack provides.
from pathlib import Path

from spack_repo.builtin.build_systems.cmake import CMakePackage
from spack_repo.builtin.build_systems.cuda import CudaPackage

from spack.package import *


class Pcomm(CMakePackage, CudaPackage):
    """Persistent, GPU-driven communication channels for MPI programs."""

    # The source is the checkout that holds this recipe.
    git = Path(__file__).resolve().parents[5].as_uri()

    version("0.3.0", branch="main")

    variant("fortran", default=False, description="Build the Fortran module")
    variant("libfabric", default=True, description="Reach Slingshot, EFA and TCP by libfabric")
    variant("petsc", default=False, description="Build the PETSc plug-in")
    variant("plans", default=True, description="Load execution plans")
    variant("tools", default=True, description="Build the benchmark and the command-line tools")
    variant("verbs", default=True, description="Reach InfiniBand and RoCE by libibverbs")

    depends_on("c", type="build")
    depends_on("cxx", type="build", when="+cuda")
    depends_on("fortran", type="build", when="+fortran")
    depends_on("cmake@3.22:", type="build")
    depends_on("pkgconfig", type="build")

    depends_on("mpi@3.1:")
    depends_on("cuda@12:", when="+cuda")
    depends_on("json-c@0.15:", when="+plans")
    depends_on("petsc@3.18: +mpi +shared", when="+petsc")
    depends_on("python@3.8:", type="run", when="+tools")
    # pcomm loads these two with dlopen, which finds them by the run path that Spack gives it.
    depends_on("libfabric@1.11:", when="+libfabric")
    depends_on("rdma-core@32:", when="+verbs")

    requires("platform=linux", msg="pcomm needs Linux")
    for _arch in CudaPackage.cuda_arch_values:
        if int(_arch.rstrip("af")) < 70:
            conflicts(f"cuda_arch={_arch}", when="+cuda", msg="the kernels need sm_70 or later")

    def cmake_args(self):
        args = [
            self.define("MPI_C_COMPILER", self.spec["mpi"].mpicc),
            self.define("PCOMM_BUILD_EXAMPLES", False),
            self.define("PCOMM_BUILD_TESTS", False),
            self.define_from_variant("PCOMM_BUILD_TOOLS", "tools"),
        ]
        for part in ("cuda", "fortran", "libfabric", "petsc", "plans", "verbs"):
            args.append(self.define_from_variant(f"PCOMM_{part.upper()}", part))
        if self.spec.satisfies("+fortran"):
            args.append(self.define("MPI_Fortran_COMPILER", self.spec["mpi"].mpifc))
        if self.spec.satisfies("+cuda") and not self.spec.satisfies("cuda_arch=none"):
            architectures = self.spec.variants["cuda_arch"].value
            args.append(self.define("CMAKE_CUDA_ARCHITECTURES", architectures))
        return args
