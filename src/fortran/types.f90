! The types and constants of the pcomm module, and the making of views.
module pcomm_types
  use, intrinsic :: iso_c_binding
  use mpi_f08, only: MPI_Datatype
  implicit none

  integer, parameter :: PCOMM_MAX_RANK = 8, PCOMM_ID_BYTES = 256
  integer(c_intptr_t), parameter :: PCOMM_STREAM_NONE = -1

  enum, bind(c)
    enumerator :: PCOMM_OK = 0, PCOMM_ERR_ARG, PCOMM_ERR_STATE, PCOMM_ERR_MATCH, PCOMM_ERR_TIMEOUT
    enumerator :: PCOMM_ERR_UNSUPPORTED, PCOMM_ERR_NOMEM, PCOMM_ERR_MPI, PCOMM_ERR_CUDA
    enumerator :: PCOMM_ERR_VERBS, PCOMM_ERR_SYSTEM, PCOMM_ERR_PLAN, PCOMM_ERR_CAPACITY
    enumerator :: PCOMM_SPACE_AUTO = 0, PCOMM_SPACE_HOST, PCOMM_SPACE_DEVICE
    enumerator :: PCOMM_STENCIL_STAR = 0, PCOMM_STENCIL_BOX
  end enum

  !> Where an array section lies in memory. It owns nothing.
  type, bind(c) :: pcomm_view
    ! The address. gfortran prints this name when no form of pcomm_view() fits its argument.
    type(c_ptr), private :: needs_a_target_array_of_a_known_type = c_null_ptr
    integer(c_size_t), private :: extent(PCOMM_MAX_RANK) = 0
    integer(c_intptr_t), private :: stride(PCOMM_MAX_RANK) = 0
    integer(c_int), private :: rank = 0
    integer(c_int) :: space = PCOMM_SPACE_AUTO
    integer(c_int64_t), private :: rest(5) = 0
  end type

  ! A pointer argument is never a temporary copy, and the compiler insists on `target`. These go
  ! straight to C: gfortran 12 gives a Fortran procedure the wrong address for a(:)%component.
  interface pcomm_view
    type(pcomm_view) function pcomm_f_view_float(array) bind(c)
      import
      real(c_float), pointer, intent(in) :: array(..)
    end function
    type(pcomm_view) function pcomm_f_view_double(array) bind(c)
      import
      real(c_double), pointer, intent(in) :: array(..)
    end function
    type(pcomm_view) function pcomm_f_view_float_complex(array) bind(c)
      import
      complex(c_float_complex), pointer, intent(in) :: array(..)
    end function
    type(pcomm_view) function pcomm_f_view_double_complex(array) bind(c)
      import
      complex(c_double_complex), pointer, intent(in) :: array(..)
    end function
    type(pcomm_view) function pcomm_f_view_int32(array) bind(c)
      import
      integer(c_int32_t), pointer, intent(in) :: array(..)
    end function
    type(pcomm_view) function pcomm_f_view_int64(array) bind(c)
      import
      integer(c_int64_t), pointer, intent(in) :: array(..)
    end function
    type(pcomm_view) function pcomm_f_view_typed(array, datatype) bind(c)
      import
      type(*), target :: array(..)
      integer(c_int), intent(in) :: datatype
    end function
    type(pcomm_view) function pcomm_f_view_typed_f08(array, datatype) bind(c)
      import
      type(*), target :: array(..)
      type(MPI_Datatype), intent(in) :: datatype
    end function
  end interface
end module
