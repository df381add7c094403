! pcomm_allreduce, and the datatypes of 16-bit floats. The forms of the first go straight to glue.c,
! for the reason that pcomm_view's do.
module pcomm_reductions
  use, intrinsic :: iso_c_binding
  use mpi_f08, only: MPI_Datatype, MPI_Op
  use pcomm_types, only: pcomm_view
  use pcomm_channels, only: pcomm_context
  implicit none
  private
  public :: pcomm_allreduce, pcomm_allreduce_view, pcomm_type_float16, pcomm_type_bfloat16

  !> Of scalars or contiguous arrays, or of buffers given by c_loc. To work in place, give the same
  !> one twice.
  interface pcomm_allreduce
    integer(c_int) function pcomm_f_reduce_numbers(context, send, recv, op, stream) bind(c)
      import
      type(pcomm_context), intent(in) :: context
      type(*), intent(in) :: send(..)
      type(*), intent(inout) :: recv(..)
      integer(c_int), intent(in) :: op
      integer(c_intptr_t), intent(in), optional :: stream
    end function
    integer(c_int) function pcomm_f_reduce_numbers_f08(context, send, recv, op, stream) bind(c)
      import
      type(pcomm_context), intent(in) :: context
      type(*), intent(in) :: send(..)
      type(*), intent(inout) :: recv(..)
      type(MPI_Op), intent(in) :: op
      integer(c_intptr_t), intent(in), optional :: stream
    end function
    integer(c_int) function pcomm_f_reduce(context, send, recv, count, datatype, op, stream) bind(c)
      import
      type(pcomm_context), intent(in) :: context
      type(c_ptr), value :: send, recv
      integer(c_int), value :: count
      integer(c_int), intent(in) :: datatype, op
      integer(c_intptr_t), intent(in), optional :: stream
    end function
    integer(c_int) function pcomm_f_reduce_f08(context, send, recv, count, datatype, op, stream) &
        bind(c)
      import
      type(pcomm_context), intent(in) :: context
      type(c_ptr), value :: send, recv
      integer(c_int), value :: count
      type(MPI_Datatype), intent(in) :: datatype
      type(MPI_Op), intent(in) :: op
      integer(c_intptr_t), intent(in), optional :: stream
    end function
  end interface

  interface pcomm_allreduce_view
    integer(c_int) function pcomm_f_reduce_view(context, send, recv, op, stream) bind(c)
      import
      type(pcomm_context), intent(in) :: context
      type(pcomm_view), intent(in) :: send, recv
      integer(c_int), intent(in) :: op
      integer(c_intptr_t), intent(in), optional :: stream
    end function
    integer(c_int) function pcomm_f_reduce_view_f08(context, send, recv, op, stream) bind(c)
      import
      type(pcomm_context), intent(in) :: context
      type(pcomm_view), intent(in) :: send, recv
      type(MPI_Op), intent(in) :: op
      integer(c_intptr_t), intent(in), optional :: stream
    end function
  end interface

  interface pcomm_type_float16
    module procedure float16_int, float16_f08
  end interface
  interface pcomm_type_bfloat16
    module procedure bfloat16_int, bfloat16_f08
  end interface

  interface
    integer(c_int) function pcomm_f_half_type(is_bfloat, datatype) bind(c)
      import
      logical(c_bool), value :: is_bfloat
      integer(c_int), intent(out) :: datatype
    end function
  end interface

contains

  integer function float16_int(datatype) result(status)
    integer, intent(out) :: datatype
    status = pcomm_f_half_type(.false._c_bool, datatype)
  end function

  integer function float16_f08(datatype) result(status)
    type(MPI_Datatype), intent(out) :: datatype
    status = pcomm_f_half_type(.false._c_bool, datatype%MPI_VAL)
  end function

  integer function bfloat16_int(datatype) result(status)
    integer, intent(out) :: datatype
    status = pcomm_f_half_type(.true._c_bool, datatype)
  end function

  integer function bfloat16_f08(datatype) result(status)
    type(MPI_Datatype), intent(out) :: datatype
    status = pcomm_f_half_type(.true._c_bool, datatype%MPI_VAL)
  end function
end module
