#include <petsc/private/sfimpl.h>

#include "common.h"

bool pcomm_sf_takes_device(PetscSF sf) {
  return pcomm_sf.device && sf->backend == PETSCSF_BACKEND_CUDA && !sf->unknown_input_stream;
}

PetscErrorCode pcomm_sf_stream(pcomm_stream *stream) {
  PetscDeviceContext context;
  void *handle;
  PetscCall(PetscDeviceContextGetCurrentContext(&context));
  PetscCall(PetscDeviceContextGetStreamHandle(context, &handle));
  *stream = *(pcomm_stream *)handle;
  return PETSC_SUCCESS;
}
