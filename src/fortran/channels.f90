! Errors, contexts, and the channels that are recorded, replayed and queried.
module pcomm_channels
  use, intrinsic :: iso_c_binding
  use mpi_f08, only: MPI_Comm, MPI_Datatype, MPI_Info, MPI_Op
  use pcomm_types
  use pcomm_c
  implicit none
  private

  public :: pcomm_status_name, pcomm_last_error, pcomm_version
  public :: pcomm_context_create, pcomm_context_free, pcomm_channel_create, pcomm_channel_free, &
            pcomm_channel_set_name
  public :: pcomm_id_create, pcomm_context_create_by_id, pcomm_context_rank, pcomm_context_size
  public :: pcomm_send_init, pcomm_recv_init, pcomm_accumulate_init, pcomm_allreduce_init, &
            pcomm_send_init_view, pcomm_recv_init_view, pcomm_accumulate_init_view, &
            pcomm_allreduce_init_view, pcomm_halo_init, pcomm_halo_accumulate_init
  public :: pcomm_commit, pcomm_commit_all, pcomm_start, pcomm_wait, pcomm_exchange, pcomm_test, &
            pcomm_fence
  public :: pcomm_channel_messages, pcomm_channel_route, pcomm_channel_capturable, &
            pcomm_channel_print

  ! `handle` is the C pointer. `dims` counts the communicator's Cartesian dimensions.
  type, public, bind(c) :: pcomm_context
    type(c_ptr) :: handle = c_null_ptr
    integer(c_int), private :: dims = -1
  end type

  type, public :: pcomm_channel
    type(c_ptr) :: handle = c_null_ptr
    integer(c_int), private :: dims = -1
  end type

  interface pcomm_context_create
    module procedure context_create_int, context_create_f08
  end interface
  interface pcomm_context_create_by_id
    module procedure create_by_id_int, create_by_id_f08
  end interface
  interface pcomm_send_init
    module procedure send_init_int, send_init_f08
  end interface
  interface pcomm_recv_init
    module procedure recv_init_int, recv_init_f08
  end interface
  interface pcomm_accumulate_init
    module procedure accumulate_init_int, accumulate_init_f08
  end interface
  interface pcomm_allreduce_init
    module procedure allreduce_init_int, allreduce_init_f08
  end interface
  interface pcomm_accumulate_init_view
    module procedure accumulate_init_view_int, accumulate_init_view_f08
  end interface
  interface pcomm_allreduce_init_view
    module procedure allreduce_init_view_int, allreduce_init_view_f08
  end interface
  interface pcomm_halo_accumulate_init
    module procedure halo_accumulate_init_int, halo_accumulate_init_f08
  end interface

contains

  subroutine from_c(memory, text)
    type(c_ptr), intent(in) :: memory
    character(:), allocatable, intent(out) :: text
    character(kind=c_char), pointer :: letters(:)
    text = ''
    if (.not. c_associated(memory)) return
    call c_f_pointer(memory, letters, [strlen(memory)])
    text = transfer(letters, repeat(' ', size(letters)))
  end subroutine

  type(c_ptr) function to_stream(stream)
    integer(c_intptr_t), intent(in), optional :: stream
    to_stream = c_null_ptr
    if (present(stream)) to_stream = transfer(stream, c_null_ptr)
  end function

  ! ---- Errors ----

  function pcomm_status_name(status) result(name)
    integer, intent(in) :: status
    character(:), allocatable :: name
    call from_c(c_status_name(status), name)
  end function

  function pcomm_last_error() result(text)
    character(:), allocatable :: text
    call from_c(c_last_error(), text)
  end function

  ! ---- Contexts and channels ----

  integer function context_create_int(comm, info, context) result(status)
    type(pcomm_context), intent(out) :: context
    integer, intent(in) :: comm, info
    status = pcomm_f_context_create(comm, info, context%handle, context%dims)
  end function

  integer function context_create_f08(comm, info, context) result(status)
    type(pcomm_context), intent(out) :: context
    type(MPI_Comm), intent(in) :: comm
    type(MPI_Info), intent(in) :: info
    status = pcomm_f_context_create(comm%MPI_VAL, info%MPI_VAL, context%handle, context%dims)
  end function

  !> `id` has a length of at least PCOMM_ID_BYTES, and is padded with blanks.
  integer function pcomm_id_create(id) result(status)
    character(*), intent(out) :: id
    character(PCOMM_ID_BYTES, c_char) :: text
    id = ''
    if (len(id) < PCOMM_ID_BYTES) then
      status = pcomm_binding_fail(PCOMM_ERR_ARG, &
                                  'an id needs a length of PCOMM_ID_BYTES'//c_null_char)
    else
      status = c_id_create(text)
      if (status == PCOMM_OK) id = text(:index(text, c_null_char) - 1)
    end if
  end function

  !> Blanks around the id are dropped.
  integer function create_by_id_int(id, rank, size, info, context) result(status)
    character(*), intent(in) :: id
    integer, intent(in) :: rank, size, info
    type(pcomm_context), intent(out) :: context
    status = pcomm_f_context_by_id(adjustl(id), len_trim(adjustl(id)), rank, size, info, &
                                   context%handle)
  end function

  integer function create_by_id_f08(id, rank, size, info, context) result(status)
    character(*), intent(in) :: id
    integer, intent(in) :: rank, size
    type(MPI_Info), intent(in) :: info
    type(pcomm_context), intent(out) :: context
    status = create_by_id_int(id, rank, size, info%MPI_VAL, context)
  end function

  !> From 0, as in MPI.
  integer function pcomm_context_rank(context, rank) result(status)
    type(pcomm_context), intent(in) :: context
    integer, intent(out) :: rank
    status = c_context_rank(context%handle, rank)
  end function

  integer function pcomm_context_size(context, size) result(status)
    type(pcomm_context), intent(in) :: context
    integer, intent(out) :: size
    status = c_context_size(context%handle, size)
  end function

  integer function pcomm_context_free(context) result(status)
    type(pcomm_context), intent(inout) :: context
    status = c_context_free(context%handle)
  end function

  integer function pcomm_channel_create(context, channel) result(status)
    type(pcomm_context), intent(in) :: context
    type(pcomm_channel), intent(out) :: channel
    channel%dims = context%dims
    status = c_channel_create(context%handle, channel%handle)
  end function

  integer function pcomm_channel_free(channel) result(status)
    type(pcomm_channel), intent(inout) :: channel
    status = c_channel_free(channel%handle)
  end function

  !> Trailing blanks are dropped.
  integer function pcomm_channel_set_name(channel, name) result(status)
    type(pcomm_channel), intent(in) :: channel
    character(*), intent(in) :: name
    status = c_set_name(channel%handle, trim(name)//c_null_char)
  end function

  ! ---- Recording buffers, given as c_loc(array) ----

  integer function send_init_int(channel, buf, count, datatype, dest, tag) result(status)
    type(pcomm_channel), intent(in) :: channel
    type(c_ptr), intent(in) :: buf
    integer, intent(in) :: count, dest, tag, datatype
    status = pcomm_f_send(channel%handle, buf, count, datatype, dest, tag)
  end function

  integer function send_init_f08(channel, buf, count, datatype, dest, tag) result(status)
    type(pcomm_channel), intent(in) :: channel
    type(c_ptr), intent(in) :: buf
    integer, intent(in) :: count, dest, tag
    type(MPI_Datatype), intent(in) :: datatype
    status = pcomm_f_send(channel%handle, buf, count, datatype%MPI_VAL, dest, tag)
  end function

  integer function recv_init_int(channel, buf, count, datatype, source, tag) result(status)
    type(pcomm_channel), intent(in) :: channel
    type(c_ptr), intent(in) :: buf
    integer, intent(in) :: count, source, tag, datatype
    status = pcomm_f_recv(channel%handle, buf, count, datatype, source, tag)
  end function

  integer function recv_init_f08(channel, buf, count, datatype, source, tag) result(status)
    type(pcomm_channel), intent(in) :: channel
    type(c_ptr), intent(in) :: buf
    integer, intent(in) :: count, source, tag
    type(MPI_Datatype), intent(in) :: datatype
    status = pcomm_f_recv(channel%handle, buf, count, datatype%MPI_VAL, source, tag)
  end function

  integer function accumulate_init_int(channel, buf, count, datatype, op, source, tag) &
      result(status)
    type(pcomm_channel), intent(in) :: channel
    type(c_ptr), intent(in) :: buf
    integer, intent(in) :: count, source, tag, datatype, op
    status = pcomm_f_recv(channel%handle, buf, count, datatype, source, tag, op)
  end function

  integer function accumulate_init_f08(channel, buf, count, datatype, op, source, tag) &
      result(status)
    type(pcomm_channel), intent(in) :: channel
    type(c_ptr), intent(in) :: buf
    integer, intent(in) :: count, source, tag
    type(MPI_Datatype), intent(in) :: datatype
    type(MPI_Op), intent(in) :: op
    status = pcomm_f_recv(channel%handle, buf, count, datatype%MPI_VAL, source, tag, op%MPI_VAL)
  end function

  !> To work in place, give the same buffer twice.
  integer function allreduce_init_int(channel, send, recv, count, datatype, op) result(status)
    type(pcomm_channel), intent(in) :: channel
    type(c_ptr), intent(in) :: send, recv
    integer, intent(in) :: count, datatype, op
    status = pcomm_f_allreduce(channel%handle, send, recv, count, datatype, op)
  end function

  integer function allreduce_init_f08(channel, send, recv, count, datatype, op) result(status)
    type(pcomm_channel), intent(in) :: channel
    type(c_ptr), intent(in) :: send, recv
    integer, intent(in) :: count
    type(MPI_Datatype), intent(in) :: datatype
    type(MPI_Op), intent(in) :: op
    status = pcomm_f_allreduce(channel%handle, send, recv, count, datatype%MPI_VAL, op%MPI_VAL)
  end function

  ! ---- Recording views. Elements travel in array element order. ----

  integer function pcomm_send_init_view(channel, view, dest, tag) result(status)
    type(pcomm_channel), intent(in) :: channel
    type(pcomm_view), intent(in) :: view
    integer, intent(in) :: dest, tag
    status = pcomm_f_send_view(channel%handle, view, dest, tag)
  end function

  integer function pcomm_recv_init_view(channel, view, source, tag) result(status)
    type(pcomm_channel), intent(in) :: channel
    type(pcomm_view), intent(in) :: view
    integer, intent(in) :: source, tag
    status = pcomm_f_recv_view(channel%handle, view, source, tag)
  end function

  integer function accumulate_init_view_int(channel, view, op, source, tag) result(status)
    type(pcomm_channel), intent(in) :: channel
    type(pcomm_view), intent(in) :: view
    integer, intent(in) :: source, tag, op
    status = pcomm_f_recv_view(channel%handle, view, source, tag, op)
  end function

  integer function accumulate_init_view_f08(channel, view, op, source, tag) result(status)
    type(pcomm_channel), intent(in) :: channel
    type(pcomm_view), intent(in) :: view
    integer, intent(in) :: source, tag
    type(MPI_Op), intent(in) :: op
    status = pcomm_f_recv_view(channel%handle, view, source, tag, op%MPI_VAL)
  end function

  integer function allreduce_init_view_int(channel, send, recv, op) result(status)
    type(pcomm_channel), intent(in) :: channel
    type(pcomm_view), intent(in) :: send, recv
    integer, intent(in) :: op
    status = pcomm_f_allreduce_view(channel%handle, send, recv, op)
  end function

  integer function allreduce_init_view_f08(channel, send, recv, op) result(status)
    type(pcomm_channel), intent(in) :: channel
    type(pcomm_view), intent(in) :: send, recv
    type(MPI_Op), intent(in) :: op
    status = pcomm_f_allreduce_view(channel%handle, send, recv, op%MPI_VAL)
  end function

  !> The Cartesian dimensions are the array's, in order, from `first` (default 1) on.
  integer function pcomm_halo_init(channel, field, width, stencil, first) result(status)
    type(pcomm_channel), intent(in) :: channel
    type(pcomm_view), intent(in) :: field
    integer, intent(in) :: width(:), stencil
    integer, intent(in), optional :: first
    status = pcomm_f_halo(channel%handle, channel%dims, field, width, size(width), stencil, first)
  end function

  integer function halo_accumulate_init_int(channel, field, width, stencil, op, first) &
      result(status)
    type(pcomm_channel), intent(in) :: channel
    type(pcomm_view), intent(in) :: field
    integer, intent(in), optional :: first
    integer, intent(in) :: width(:), stencil, op
    status = pcomm_f_halo(channel%handle, channel%dims, field, width, size(width), stencil, &
                          first, op)
  end function

  integer function halo_accumulate_init_f08(channel, field, width, stencil, op, first) &
      result(status)
    type(pcomm_channel), intent(in) :: channel
    type(pcomm_view), intent(in) :: field
    integer, intent(in), optional :: first
    integer, intent(in) :: width(:), stencil
    type(MPI_Op), intent(in) :: op
    status = pcomm_f_halo(channel%handle, channel%dims, field, width, size(width), stencil, &
                          first, op%MPI_VAL)
  end function

  ! ---- Replaying. With no stream, they use CUDA's legacy default one. ----

  integer function pcomm_commit(channel) result(status)
    type(pcomm_channel), intent(in) :: channel
    status = c_commit(channel%handle)
  end function

  integer function pcomm_commit_all(channels) result(status)
    type(pcomm_channel), intent(in) :: channels(:)
    integer :: i
    status = c_commit_all([(channels(i)%handle, i=1, size(channels))], size(channels, 1, c_size_t))
  end function

  integer function pcomm_start(channel, stream) result(status)
    type(pcomm_channel), intent(in) :: channel
    integer(c_intptr_t), intent(in), optional :: stream
    status = c_start(channel%handle, to_stream(stream))
  end function

  integer function pcomm_wait(channel, stream) result(status)
    type(pcomm_channel), intent(in) :: channel
    integer(c_intptr_t), intent(in), optional :: stream
    status = c_wait(channel%handle, to_stream(stream))
  end function

  integer function pcomm_exchange(channel, stream) result(status)
    type(pcomm_channel), intent(in) :: channel
    integer(c_intptr_t), intent(in), optional :: stream
    status = c_exchange(channel%handle, to_stream(stream))
  end function

  integer function pcomm_fence(channel, stream) result(status)
    type(pcomm_channel), intent(in) :: channel
    integer(c_intptr_t), intent(in), optional :: stream
    status = c_fence(channel%handle, to_stream(stream))
  end function

  integer function pcomm_test(channel, ready) result(status)
    type(pcomm_channel), intent(in) :: channel
    logical, intent(out) :: ready
    integer(c_int) :: flag
    flag = 0
    status = c_test(channel%handle, flag)
    ready = flag /= 0
  end function

  ! ---- Queries ----

  integer function pcomm_channel_messages(channel, count) result(status)
    type(pcomm_channel), intent(in) :: channel
    integer, intent(out) :: count
    integer(c_size_t) :: messages
    messages = 0
    status = c_messages(channel%handle, messages)
    count = int(messages)
  end function

  !> Messages count from 1.
  integer function pcomm_channel_route(channel, message, name) result(status)
    type(pcomm_channel), intent(in) :: channel
    integer, intent(in) :: message
    character(:), allocatable, intent(out) :: name
    type(c_ptr) :: text
    text = c_null_ptr
    status = pcomm_f_route(channel%handle, message, text)
    call from_c(text, name)
  end function

  integer function pcomm_channel_capturable(channel, yes) result(status)
    type(pcomm_channel), intent(in) :: channel
    logical, intent(out) :: yes
    integer(c_int) :: flag
    flag = 0
    status = c_capturable(channel%handle, flag)
    yes = flag /= 0
  end function

  !> Writes to a formatted unit.
  integer function pcomm_channel_print(channel, unit) result(status)
    type(pcomm_channel), intent(in) :: channel
    integer, intent(in) :: unit
    type(c_ptr) :: memory
    character(:), allocatable :: text
    character(200) :: cause
    integer :: at, length, failed
    status = pcomm_f_print(channel%handle, memory)
    call from_c(memory, text)
    call c_free(memory)
    at = 1
    do while (status == PCOMM_OK .and. at <= len(text))
      length = index(text(at:), c_new_line) - 1
      if (length < 0) length = len(text) - at + 1
      write (unit, '(a)', iostat=failed, iomsg=cause) text(at:at + length - 1)
      if (failed /= 0) status = pcomm_binding_fail(PCOMM_ERR_SYSTEM, trim(cause)//c_null_char)
      at = at + length + 1
    end do
  end function
end module
