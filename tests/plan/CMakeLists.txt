pcomm_add_suite(switch SOURCES numbers.c switch.c GPU_SOURCES switch_job.cu SIM_SOURCES switch_job_sim.c)
pcomm_add_run(switch HOST 3 PATHS shm)
pcomm_add_run(switch SIM 3 PATHS packets)
pcomm_add_run(switch GPU 3 PATHS packets)

find_package(Python3 COMPONENTS Interpreter)

if(NOT TARGET PkgConfig::JSONC OR NOT Python3_FOUND)
  add_test(NAME plan COMMAND ${CMAKE_COMMAND} -E echo "skipped: needs json-c and Python")
  set_tests_properties(plan PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

set(own ${CMAKE_CURRENT_BINARY_DIR}/own)
add_custom_command(OUTPUT ${own}/current/put_2.json DEPENDS plans.py writer.py
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${own}
  COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/plans.py ${own})

pcomm_add_suite(plan INTERNAL SOURCES bufferless.c channel.c folders.c numbers.c trial.c
                                      ${own}/current/put_2.json)
target_compile_definitions(test_plan_objects PRIVATE OWN_PLANS="${own}")
foreach(ranks 2 4 8)
  set(environment TEST_THREADS=multiple)
  if(ranks GREATER 2)
    list(APPEND environment TEST_ONLY=folder,ranks_without_buffers)
  endif()
  pcomm_add_run(plan HOST ${ranks} PATHS shm ENV ${environment})
  pcomm_add_run(plan SIM ${ranks} PATHS packets ENV ${environment})
  pcomm_add_run(plan GPU ${ranks} PATHS packets ENV ${environment})
endforeach()
# CUDA finds no MPS daemon in an empty folder.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/no-mps)
set(some TEST_ONLY=a_gpu_shared,a_channel_holds,testing_alone)
pcomm_add_run(plan GPU 2 AS no_mps PATHS packets SERIAL
              ENV ${some} CUDA_MPS_PIPE_DIRECTORY=${CMAKE_CURRENT_BINARY_DIR}/no-mps)
pcomm_add_run(plan SIM 2 AS no_mps PATHS packets ENV ${some} SIM_MPS=0)

# On the library's core as tests/faults intercepts it.
add_executable(test_plan_faults_sim faults.c numbers.c trial.c)
target_link_libraries(test_plan_faults_sim PRIVATE test_intercepted pcomm_sim)
target_compile_definitions(test_plan_faults_sim PRIVATE OWN_PLANS="${own}")
add_dependencies(test_plan_faults_sim test_plan_objects)
pcomm_add_run(plan_faults HOST 2 PATHS shm ENV TEST_THREADS=multiple)
pcomm_add_run(plan_faults SIM 2 PATHS packets ENV TEST_THREADS=multiple)

add_executable(plan_fuzz EXCLUDE_FROM_ALL fuzz.c ${PROJECT_SOURCE_DIR}/tools/plan/sizes.c)
target_include_directories(plan_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/tools/plan)
target_link_libraries(plan_fuzz PRIVATE pcomm_core pcomm_backend)
target_link_options(plan_fuzz PRIVATE -fsanitize=fuzzer)

if(NOT PCOMM_BUILD_TOOLS)
  return()
endif()

add_test(NAME plan.check COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/tool_test.py
                                 $<TARGET_FILE:pcomm-plan>)

# The output decides these, since a launcher turns one rank's exit status into its own.
function(test_run name says)
  pcomm_add_mpi_test(NAME plan.run.${name} RANKS 2 LABELS host COMMAND pcomm-plan run ${ARGN})
  set_tests_properties(plan.run.${name} PROPERTIES PASS_REGULAR_EXPRESSION ${says})
endfunction()
test_run(right "allreduce of 32768 bytes.*Allreduce .* us.*pcomm_exchange .* us.*: allgather of.*: reducescatter of.*: alltoall of.*: sendrecv of.*: allreduce of"
         --memory host --rounds 3 --repeats 1 --type bfloat16 ${own}/current/respkt_2.json
         ${own}/current/rppkt_2.json ${own}/current/re_2.json ${own}/legacy/barrier_2.json
         ${own}/legacy/put_2.json ${own}/current/group_min_2.json)
test_run(default_sizes "align4.json: right in 3 rounds.*long_pipeline.json: right in 3 rounds: sendrecv of 131072 bytes"
         --memory host --rounds 3 --repeats 0 --type double ${own}/align4.json
         ${own}/long_pipeline.json)
test_run(any_collective "idle_2.json: not verified.*pcomm_exchange .* us.*forward_2.json: not verified.*pcomm_exchange .* us"
         --memory host --rounds 3 --repeats 1 ${own}/idle_2.json ${own}/forward_2.json)
test_run(wrong "WRONG in round 1: number 0 of rank 0.*deadlock: .*use mpiexec -n 4.*it admits an input"
         --memory host --size 64 ${own}/wrong.json ${own}/deadlock.json ${own}/current/put_4.json
         ${own}/current/rre_2.json)
