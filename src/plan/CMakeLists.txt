set(PCOMM_PLANS AUTO CACHE STRING "Load execution plans, with json-c: AUTO, ON or OFF")

if(PCOMM_PLANS AND PKG_CONFIG_FOUND)
  pkg_check_modules(JSONC IMPORTED_TARGET GLOBAL json-c>=0.15)
endif()
if(TARGET PkgConfig::JSONC)
  target_sources(pcomm_core PRIVATE document.c json.c load.c lower.c lower_current.c
                                    lower_legacy.c)
  target_link_libraries(pcomm_core PUBLIC PkgConfig::JSONC)
elseif(PCOMM_PLANS AND NOT PCOMM_PLANS STREQUAL "AUTO")
  message(FATAL_ERROR "PCOMM_PLANS is ${PCOMM_PLANS}, but pkg-config found no json-c 0.15 or later")
else()
  message(STATUS "pcomm: without json-c, plans cannot be loaded")
  target_sources(pcomm_core PRIVATE load_none.c)
endif()

target_sources(pcomm_core PRIVATE access.c bind.c buffers.c check.c datatype.c emit.c host.c
                                  init.c intervals.c order.c plan.c race.c schedule.c size.c task.c
                                  unrolled.c)
if(PCOMM_HAVE_CUDA)
  target_sources(pcomm_backend PRIVATE kernel.cu)
else()
  target_sources(pcomm_backend PRIVATE kernel_none.c)
endif()
