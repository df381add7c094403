# pcomm_core is everything that needs no CUDA. pcomm_backend is what calls it, or its stand-in.
# The tests pair the same core with a simulated GPU.
add_library(pcomm_core OBJECT)
add_library(pcomm_backend OBJECT)
foreach(target pcomm_core pcomm_backend)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON
                        C_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PUBLIC MPI::MPI_C Threads::Threads ${CMAKE_DL_LIBS})
  pcomm_strict(${target})
endforeach()

foreach(folder base layout cuda bootstrap region net link gpu shm mpi port route context channel
               primitives patterns plan fortran petsc)
  add_subdirectory(${folder})
endforeach()

# The static runtime lets a CUDA build run on a machine with no toolkit or driver.
if(PCOMM_HAVE_CUDA)
  target_link_libraries(pcomm_backend PUBLIC CUDA::cudart_static)
endif()

include(${PROJECT_SOURCE_DIR}/cmake/Libraries.cmake)
