/* The forest type "pcomm": PETSc's basic type, with the broadcasts and reductions that a program
 * repeats moved onto channels. */
#ifndef PCOMM_PETSC_FOREST_H
#define PCOMM_PETSC_FOREST_H

#include "common.h"

#define PCOMM_SF_TYPE "pcomm"

PetscErrorCode pcomm_sf_create(PetscSF sf);

#endif
