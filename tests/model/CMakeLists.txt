foreach(model changed cma fifo gate handover pieces sets slots)
  add_test(NAME model.${model} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/verify.sh
                                       ${CMAKE_CURRENT_SOURCE_DIR}/${model}.pml)
  set_tests_properties(model.${model} PROPERTIES LABELS model SKIP_RETURN_CODE 77 TIMEOUT 120
                       ENVIRONMENT CC=${CMAKE_C_COMPILER})
endforeach()
