!> pcomm for Fortran. <pcomm/pcomm.h> says what each call does, and docs/fortran.md what differs.
!> MPI's handles may be those of mpi_f08 or integers.
module pcomm
  use pcomm_types, only: PCOMM_OK, PCOMM_ERR_ARG, PCOMM_ERR_STATE, PCOMM_ERR_MATCH, &
    PCOMM_ERR_TIMEOUT, PCOMM_ERR_UNSUPPORTED, PCOMM_ERR_NOMEM, PCOMM_ERR_MPI, PCOMM_ERR_CUDA, &
    PCOMM_ERR_VERBS, PCOMM_ERR_SYSTEM, PCOMM_ERR_PLAN, PCOMM_ERR_CAPACITY, PCOMM_MAX_RANK, &
    PCOMM_SPACE_AUTO, PCOMM_SPACE_HOST, PCOMM_SPACE_DEVICE, PCOMM_STENCIL_STAR, PCOMM_STENCIL_BOX, &
    PCOMM_STREAM_NONE, PCOMM_ID_BYTES, pcomm_view
  use pcomm_channels
  use pcomm_moving
  use pcomm_reductions
  use pcomm_patterns
  implicit none
end module
