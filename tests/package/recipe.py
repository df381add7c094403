"""Runs the Spack recipe on a stand-in for Spack, and prints its CMake options with no variant on.

usage: recipe.py VERSION MPICC

This shows that the recipe agrees with this project. Only `spack audit` shows that Spack takes it.
"""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).resolve().parents[2]
versions, variants, conditions = [], {"cuda"}, []


def directive(*_, when="", **__):
    conditions.extend(re.findall(r"[+~](\w+)", when))


class Spec(dict):
    def satisfies(self, _):
        return False


class CMakePackage:
    spec = Spec(mpi=SimpleNamespace(mpicc=sys.argv[2]))

    def define(self, name, value):
        return f"-D{name}={'OFF' if value is False else value}"

    def define_from_variant(self, name, variant):
        unused.remove(variant)
        return self.define(name, False)


class CudaPackage:
    cuda_arch_values = ("60", "90a")


sys.modules["spack.package"] = SimpleNamespace(
    version=lambda number, **_: versions.append(number),
    variant=lambda name, default, description: variants.add(name),
    depends_on=directive, conflicts=directive, requires=directive)
for system in ("cmake", "cuda"):
    sys.modules[f"spack_repo.builtin.build_systems.{system}"] = sys.modules[__name__]

recipe = runpy.run_path(str(ROOT / "packaging/spack_repo/pcomm/packages/pcomm/package.py"))["Pcomm"]
unused = set(variants)
print("\n".join(recipe().cmake_args()))
assert not unused, f"these variants set no option: {unused}"
assert set(conditions) <= variants, f"these are no variants: {set(conditions) - variants}"
assert versions[0] == sys.argv[1], f"the recipe's version is {versions[0]}"
assert recipe.git == ROOT.as_uri(), f"the recipe's source is {recipe.git}"
