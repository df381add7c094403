# shellcheck shell=bash
# Every linter, on every file. It follows the last step that changes the release build.
# packages: clang-format clang-tidy shellcheck python3-venv
# background

scripts/lint --mpi mpich --build "$CI_BUILD/cuda-mpich"
