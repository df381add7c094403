/* What PETSc calls when -dll_append loads the library. */
#include <petsc/private/sfimpl.h>

#include <stdio.h>
#include <string.h>

#include "communicator.h"
#include "forest.h"

pcomm_sf_globals pcomm_sf;

/* The plug-in reads PETSc's private structs, so it serves only the PETSc that it was built for. A
 * program that has another brings that one's symbols, which the loader puts first. */
static PetscErrorCode check_petsc(void) {
  char version[256], wanted[64];
  size_t index_bytes, scalar_bytes;
  PetscDataType scalar;
  PetscBool found;
  (void)snprintf(wanted, sizeof wanted, "%d.%d.", PETSC_VERSION_MAJOR, PETSC_VERSION_MINOR);
  PetscCall(PetscGetVersion(version, sizeof version));
  PetscCall(PetscDataTypeGetSize(PETSC_INT, &index_bytes));
  PetscCall(PetscDataTypeFromString("scalar", &scalar, &found));
  PetscCall(PetscDataTypeGetSize(scalar, &scalar_bytes));
  PetscCheck((!PETSC_VERSION_RELEASE || strstr(version, wanted)) &&
                 index_bytes == sizeof(PetscInt) && scalar_bytes == sizeof(PetscScalar),
             PETSC_COMM_WORLD, PETSC_ERR_SUP,
             "libpcomm_petsc.so was built for PETSc %sx with %zu-byte indices and %zu-byte "
             "scalars, but the program has %s with %zu and %zu. Build it for that PETSc",
             wanted, sizeof(PetscInt), sizeof(PetscScalar), version, index_bytes, scalar_bytes);
  return PETSC_SUCCESS;
}

static PetscErrorCode read_options(void) {
  pcomm_sf = (pcomm_sf_globals){.after = 200, .patience = (PetscReal)0.05, .device = PETSC_TRUE};
  PetscOptionsBegin(PETSC_COMM_WORLD, NULL, "Options of the pcomm star forest", "PetscSF");
  PetscCall(PetscOptionsBoundedInt("-sf_pcomm_after",
                                   "How often PETSc does an operation before pcomm takes it over",
                                   NULL, pcomm_sf.after, &pcomm_sf.after, NULL, 0));
  PetscCall(PetscOptionsReal("-sf_pcomm_patience",
                             "Seconds for which a rank waits for the others to change over", NULL,
                             pcomm_sf.patience, &pcomm_sf.patience, NULL));
  PetscCall(PetscOptionsBool("-sf_pcomm_device", "Whether pcomm takes over CUDA arrays too", NULL,
                             pcomm_sf.device, &pcomm_sf.device, NULL));
  PetscOptionsEnd();
  PetscCheck(pcomm_sf.patience > 0, PETSC_COMM_WORLD, PETSC_ERR_ARG_OUTOFRANGE,
             "-sf_pcomm_patience must be above 0 seconds, but is %g", (double)pcomm_sf.patience);
  return PETSC_SUCCESS;
}

/* PETSc makes this name from that of the library's file. */
PCOMM_API PetscErrorCode PetscDLLibraryRegister_pcomm_petsc(void) {
  PetscCall(check_petsc());
  PetscCall(read_options());
  PetscCall(PetscSFRegister(PCOMM_SF_TYPE, pcomm_sf_create));
  PetscCall(PetscLogEventRegister("SFPcommCommit", PETSCSF_CLASSID, &pcomm_sf.commit_event));
  PetscCall(PetscLogEventRegister("SFPcommStart", PETSCSF_CLASSID, &pcomm_sf.start_event));
  PetscCall(pcomm_sf_communicators_open());
  return PetscRegisterFinalize(pcomm_sf_communicators_close);
}
