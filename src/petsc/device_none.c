/* For a pcomm or a PETSc without CUDA: device arrays are left to PETSc. */
#include <petsc/private/sfimpl.h>

#include "common.h"

bool pcomm_sf_takes_device(PetscSF sf) {
  (void)sf;
  return false;
}

PetscErrorCode pcomm_sf_stream(pcomm_stream *stream) {
  *stream = PCOMM_STREAM_NONE;
  return PETSC_SUCCESS;
}
