# Every file in works/ or contenders/ defines one array, named after it. lists.c gathers them.
set(works contiguous.c halo.c setup.c set.c rebuild.c indices.c points.c counted.c)
set(contenders pcomm.c moving.c reduce.c mpi.c shm.c cma.c limits.c patterns.c)

add_library(pcomm_bench_parts OBJECT
  case.c channel.c main.c options.c output.c race.c staging.c support.c
  # A copy, since the benchmark takes only the public interface from libpcomm.so.
  ${PROJECT_SOURCE_DIR}/src/base/parse.c)
target_include_directories(pcomm_bench_parts PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(pcomm_bench_parts PUBLIC pcomm::pcomm m ${CMAKE_DL_LIBS})
pcomm_strict(pcomm_bench_parts)

if(PCOMM_HAVE_CUDA)
  target_sources(pcomm_bench_parts PRIVATE gpu.cu rounds.cu)
  list(APPEND works fifo.cu stencil.cu)
  target_link_libraries(pcomm_bench_parts PUBLIC CUDA::cudart_static)
  list(INSERT contenders 4 ipc.cu)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ENV NCCL_HOME ${CUDAToolkit_LIBRARY_ROOT}
            ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ENV NCCL_HOME ${CUDAToolkit_LIBRARY_DIR}
               PATH_SUFFIXES lib)
  if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    list(INSERT contenders 3 nccl.c)
    target_include_directories(pcomm_bench_parts SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
    set_source_files_properties(contenders/nccl.c PROPERTIES
                                COMPILE_DEFINITIONS BENCH_NCCL_LIBRARY="${NCCL_LIBRARY}")
  endif()
else()
  target_sources(pcomm_bench_parts PRIVATE gpu_none.c)
endif()

foreach(kind works contenders)
  list(TRANSFORM ${kind} PREPEND ${kind}/ OUTPUT_VARIABLE files)
  target_sources(pcomm_bench_parts PRIVATE ${files})
endforeach()

# A benchmark program. Further arguments are files of contenders that only this one has.
function(pcomm_add_bench name)
  list(APPEND contenders ${ARGN})
  foreach(kind work contender)
    list(TRANSFORM ${kind}s REPLACE "^(.*/)?([a-z]+)\\.cu?$" "bench_${kind}s_\\2"
         OUTPUT_VARIABLE arrays)
    list(JOIN arrays ", " ${kind}_list)
    list(JOIN arrays "[], " ${kind}_declarations)
  endforeach()
  configure_file(lists.c.in ${name}-lists.c @ONLY)
  add_executable(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}-lists.c ${ARGN})
  target_link_libraries(${name} PRIVATE pcomm_bench_parts)
  pcomm_strict(${name})
endfunction()

pcomm_add_bench(pcomm-bench)
install(TARGETS pcomm-bench)

if(PCOMM_HAVE_CUDA)
  add_executable(pcomm-stalls stalls.cu)
  target_link_libraries(pcomm-stalls PRIVATE pcomm::pcomm Threads::Threads)
  pcomm_strict(pcomm-stalls)
endif()

# NVSHMEM needs relocatable device code and compiles slowly, so it has a program of its own, which
# is built only when asked for by name.
if(PCOMM_HAVE_CUDA)
  find_path(NVSHMEM_INCLUDE_DIR nvshmem.h HINTS ${NVSHMEM_HOME} ENV NVSHMEM_HOME
            PATH_SUFFIXES include nvshmem)
  find_library(NVSHMEM_HOST_LIBRARY NAMES nvshmem_host libnvshmem_host.so.3
               HINTS ${NVSHMEM_HOME} ENV NVSHMEM_HOME PATH_SUFFIXES lib)
  find_library(NVSHMEM_DEVICE_LIBRARY nvshmem_device HINTS ${NVSHMEM_HOME} ENV NVSHMEM_HOME
               PATH_SUFFIXES lib)
  if(NVSHMEM_INCLUDE_DIR AND NVSHMEM_HOST_LIBRARY AND NVSHMEM_DEVICE_LIBRARY)
    pcomm_add_bench(pcomm-bench-nvshmem contenders/nvshmem.cu)
    set_target_properties(pcomm-bench-nvshmem PROPERTIES CUDA_SEPARABLE_COMPILATION ON
                          EXCLUDE_FROM_ALL ON)
    target_include_directories(pcomm-bench-nvshmem SYSTEM PRIVATE ${NVSHMEM_INCLUDE_DIR})
    target_link_libraries(pcomm-bench-nvshmem PRIVATE ${NVSHMEM_DEVICE_LIBRARY}
                          ${NVSHMEM_HOST_LIBRARY})
  endif()
endif()

# PETSc's program too is built only when asked for by name. Its header refuses another MPI.
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(BENCH_PETSC QUIET IMPORTED_TARGET PETSc>=3.15)
endif()
if(BENCH_PETSC_FOUND)
  include(CheckIncludeFile)
  set(CMAKE_REQUIRED_INCLUDES ${BENCH_PETSC_INCLUDE_DIRS})
  set(CMAKE_REQUIRED_LIBRARIES MPI::MPI_C)
  check_include_file(petscsf.h BENCH_PETSC_SUITS_MPI)
  unset(CMAKE_REQUIRED_INCLUDES)
  unset(CMAKE_REQUIRED_LIBRARIES)
endif()
if(BENCH_PETSC_FOUND AND BENCH_PETSC_SUITS_MPI)
  pcomm_add_bench(pcomm-bench-petsc contenders/petsc.c)
  set_target_properties(pcomm-bench-petsc PROPERTIES EXCLUDE_FROM_ALL ON)
  target_link_libraries(pcomm-bench-petsc PRIVATE PkgConfig::BENCH_PETSC)
endif()

if(PCOMM_HAVE_PETSC)
  add_executable(pcomm-bench-solves EXCLUDE_FROM_ALL petsc_solves.c)
  target_link_libraries(pcomm-bench-solves PRIVATE PkgConfig::PCOMM_PETSC MPI::MPI_C m)
  add_dependencies(pcomm-bench-solves pcomm_petsc)
endif()

if(PCOMM_BUILD_TESTS)
  set(brief --time 0.0001 --samples 1
            --work sweep --sizes 8,40K --messages 1,6 --work halo --sizes 5 --work face-z --sizes 9
            --work patches --sizes 2 --work mesh --sizes 6 --work mesh-sum --sizes 6
            --work indices --sizes 999 --work allreduce --sizes 3
            --work first --sizes 3 --work rebuild --sizes 4 --work commit-messages --sizes 40
            --work commit-set --sizes 3)
  pcomm_add_mpi_test(NAME bench.host RANKS 2 COMMAND pcomm-bench --space host ${brief}
                     --work fresh --sizes 40K --work mesh-scattered --sizes 6)
  pcomm_add_mpi_test(NAME bench.device RANKS 2 LABELS gpu
                     COMMAND pcomm-bench --space device ${brief} --work overlap --sizes 8
                             --work overlap-compute --sizes 8 --work counted --sizes 800
                             --work stencil --sizes 9 --work norm --sizes 1,999)

  find_package(Python3 COMPONENTS Interpreter)
  if(Python3_FOUND)
    pcomm_add_bench(test_bench_faulty ../tests/bench/faulty.c)
    add_test(NAME bench.tools COMMAND Python3::Interpreter
             ${PROJECT_SOURCE_DIR}/tests/bench/test_bench.py $<TARGET_FILE:test_bench_faulty>)
    set_tests_properties(bench.tools PROPERTIES TIMEOUT 300)
  endif()
endif()
