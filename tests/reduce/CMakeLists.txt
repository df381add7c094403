pcomm_add_suite(reduce SOURCES values.c rules.c SIM_SOURCES devices.c LIBRARIES test_generate
                HOST 1 2)
pcomm_add_run(reduce HOST 5 PATHS shm ENV TEST_ONLY=random,small)
pcomm_add_run(reduce HOST 7 PATHS shm ENV TEST_ONLY=small_calls_between)
pcomm_add_run(reduce SIM 1 PATHS packets)
pcomm_add_run(reduce SIM 3 PATHS packets port ENV TEST_CASES=6)
pcomm_add_run(reduce SIM 2 PATHS packets copies staged port ENV TEST_CASES=6
              TEST_ONLY=random,later,calls,a_missing,one_call)
pcomm_add_run(reduce GPU 2 PATHS packets copies gates staged port)
pcomm_add_run(reduce GPU 3 PATHS packets port)
