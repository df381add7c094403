# The library's core, with its calls of MPI, the driver and the allocators redirected.
set(intercepted ${CMAKE_CURRENT_BINARY_DIR}/intercepted)
add_custom_command(
  OUTPUT ${intercepted}.o ${intercepted}.inc
  COMMAND ${CMAKE_COMMAND} -E env LD=${CMAKE_LINKER} NM=${CMAKE_NM} OBJCOPY=${CMAKE_OBJCOPY}
          ${CMAKE_CURRENT_SOURCE_DIR}/intercept.sh ${intercepted} ${PROJECT_SOURCE_DIR}/src
          $<TARGET_OBJECTS:pcomm_core>
  DEPENDS intercept.sh pcomm_core $<TARGET_OBJECTS:pcomm_core>
  COMMAND_EXPAND_LISTS)
add_library(test_intercepted STATIC intercept.c sample.c verbs.c ${intercepted}.o
            ${intercepted}.inc)
target_include_directories(test_intercepted PRIVATE ${CMAKE_CURRENT_BINARY_DIR}
                           PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_intercepted PUBLIC test_generate
                      $<TARGET_PROPERTY:pcomm_core,INTERFACE_LINK_LIBRARIES>)

# As pcomm_add_suite does, but on that core.
foreach(suite setup carrier cost death directory limits peers threads cma)
  add_library(test_${suite}_objects OBJECT ${suite}.c)
  target_link_libraries(test_${suite}_objects PUBLIC test_intercepted)
  add_executable(test_${suite})
  target_link_libraries(test_${suite} PRIVATE test_${suite}_objects test_device pcomm_backend)
  add_executable(test_${suite}_sim)
  target_link_libraries(test_${suite}_sim PRIVATE test_${suite}_objects pcomm_sim)
endforeach()

foreach(suite setup carrier cost limits peers)
  pcomm_add_run(${suite} HOST 2)
endforeach()
# Hundreds of commits each, which a busy machine slows tenfold.
pcomm_add_run(setup SIM 2 PATHS packets TIMEOUT 400 ENV SIM_LAG=2000)
pcomm_add_run(setup SIM_PORT 2 TIMEOUT 400)
pcomm_add_run(setup SIM 2 AS bundles PATHS packets
              ENV TEST_THREADS=multiple TEST_ONLY=each_call_for_a_bundle)
pcomm_add_run(carrier SIM 2 PATHS packets staged)
pcomm_add_run(cost SIM 2 PATHS packets)
pcomm_add_run(limits SIM 2)
pcomm_add_run(peers SIM 2 PATHS packets gates staged ENV TEST_STOP_STEP=19)
foreach(suite carrier cost limits peers)
  pcomm_add_run(${suite} SIM_PORT 2)
endforeach()
pcomm_add_run(cma HOST 2 PATHS cma)
pcomm_add_run(cost HOST 32 PATHS shm)
pcomm_add_run(directory HOST 2 PATHS shm)
pcomm_add_run(directory HOST 30 PATHS shm)
pcomm_add_run(peers GPU_PORT 2)
pcomm_add_run(limits GPU 2)
pcomm_add_run(limits GPU_PORT 2 ENV TEST_ONLY=rounds_pass,counts_that)
foreach(path shm mpi)
  pcomm_add_run(limits HOST 2 AS finalised_${path} PATHS ${path}
                ENV TEST_ONLY=calls_after TEST_FINALIZE=1)
endforeach()
pcomm_add_run(peers GPU 2 PATHS packets gates staged)
pcomm_add_run(cost GPU 2 PATHS packets SERIAL)
foreach(level funneled serialized multiple)
  pcomm_add_run(threads HOST 2 AS ${level} ENV TEST_THREADS=${level})
endforeach()
pcomm_add_run(threads SIM 2 PATHS packets staged ENV TEST_THREADS=funneled)
foreach(variant SIM GPU)
  pcomm_add_run(threads ${variant} 2 AS multiple PATHS packets gates staged port
                ENV CUDA_DEVICE_MAX_CONNECTIONS=8)
endforeach()

# The launcher reports a dead rank as a failure, so the survivor's word decides.
function(add_death_test name program path kill)
  pcomm_add_mpi_test(NAME death.${name} RANKS 2
                     COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/outlive.sh $<TARGET_FILE:${program}> ${path}
                     ENV TEST_KILL=${kill} OMPI_MCA_pml=ob1 OMPI_MCA_odls_base_sigkill_timeout=0)
  set_tests_properties(death.${name} PROPERTIES PASS_REGULAR_EXPRESSION "the survivor is free"
                       FAIL_REGULAR_EXPRESSION FAILED)
endfunction()
add_death_test(host.killed test_death shm 1)
add_death_test(cma.killed test_death cma 1)
add_death_test(host.exits test_death mpi 0)
add_death_test(sim.killed test_death_sim packets 1)
add_death_test(sim.gates.killed test_death_sim gates 1)
add_death_test(sim_port.exits test_death_sim port 0)
add_death_test(sim.exits test_death_sim staged 0)
add_death_test(sim_port.killed test_death_sim port 1)
