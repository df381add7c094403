! The C functions behind channels.f90. Those named pcomm_f_* are in glue.c.
module pcomm_c
  use, intrinsic :: iso_c_binding
  use pcomm_types, only: pcomm_view
  implicit none

  interface
    type(c_ptr) function c_status_name(status) bind(c, name="pcomm_status_name")
      import
      integer(c_int), value :: status
    end function
    type(c_ptr) function c_last_error() bind(c, name="pcomm_last_error")
      import
    end function
    integer(c_int) function pcomm_version() bind(c)
      import
    end function
    integer(c_int) function pcomm_binding_fail(status, cause) bind(c)
      import
      integer(c_int), value :: status
      character(kind=c_char), intent(in) :: cause(*)
    end function
    integer(c_int) function pcomm_f_context_create(comm, info, context, dims) bind(c)
      import
      integer(c_int), value :: comm, info
      type(c_ptr) :: context
      integer(c_int) :: dims
    end function
    integer(c_int) function c_id_create(id) bind(c, name="pcomm_id_create")
      import
      character(kind=c_char), intent(out) :: id(*)
    end function
    integer(c_int) function pcomm_f_context_by_id(id, length, rank, size, info, context) bind(c)
      import
      character(kind=c_char), intent(in) :: id(*)
      integer(c_int), value :: length, rank, size, info
      type(c_ptr) :: context
    end function
    integer(c_int) function c_context_rank(context, rank) bind(c, name="pcomm_context_rank")
      import
      type(c_ptr), value :: context
      integer(c_int), intent(out) :: rank
    end function
    integer(c_int) function c_context_size(context, size) bind(c, name="pcomm_context_size")
      import
      type(c_ptr), value :: context
      integer(c_int), intent(out) :: size
    end function
    integer(c_int) function c_context_free(context) bind(c, name="pcomm_context_free")
      import
      type(c_ptr) :: context
    end function
    integer(c_int) function c_channel_create(context, channel) bind(c, name="pcomm_channel_create")
      import
      type(c_ptr), value :: context
      type(c_ptr) :: channel
    end function
    integer(c_int) function c_channel_free(channel) bind(c, name="pcomm_channel_free")
      import
      type(c_ptr) :: channel
    end function
    integer(c_int) function c_set_name(channel, name) bind(c, name="pcomm_channel_set_name")
      import
      type(c_ptr), value :: channel
      character(kind=c_char), intent(in) :: name(*)
    end function
    integer(c_int) function pcomm_f_send(channel, buf, count, datatype, dest, tag) bind(c)
      import
      type(c_ptr), value :: channel, buf
      integer(c_int), value :: count, datatype, dest, tag
    end function
    integer(c_int) function pcomm_f_recv(channel, buf, count, datatype, source, tag, op) bind(c)
      import
      type(c_ptr), value :: channel, buf
      integer(c_int), value :: count, datatype, source, tag
      integer(c_int), intent(in), optional :: op
    end function
    integer(c_int) function pcomm_f_allreduce(channel, send, recv, count, datatype, op) bind(c)
      import
      type(c_ptr), value :: channel, send, recv
      integer(c_int), value :: count, datatype, op
    end function
    integer(c_int) function pcomm_f_send_view(channel, view, dest, tag) bind(c)
      import
      type(c_ptr), value :: channel
      type(pcomm_view), intent(in) :: view
      integer(c_int), value :: dest, tag
    end function
    integer(c_int) function pcomm_f_recv_view(channel, view, source, tag, op) bind(c)
      import
      type(c_ptr), value :: channel
      type(pcomm_view), intent(in) :: view
      integer(c_int), value :: source, tag
      integer(c_int), intent(in), optional :: op
    end function
    integer(c_int) function pcomm_f_allreduce_view(channel, send, recv, op) bind(c)
      import
      type(c_ptr), value :: channel
      type(pcomm_view), intent(in) :: send, recv
      integer(c_int), value :: op
    end function
    integer(c_int) function pcomm_f_halo(channel, dims, field, width, widths, stencil, first, op) &
        bind(c)
      import
      type(c_ptr), value :: channel
      integer(c_int), value :: dims, widths, stencil
      type(pcomm_view), intent(in) :: field
      integer(c_int), intent(in) :: width(*)
      integer(c_int), intent(in), optional :: first, op
    end function
    integer(c_int) function c_commit(channel) bind(c, name="pcomm_commit")
      import
      type(c_ptr), value :: channel
    end function
    integer(c_int) function c_commit_all(channels, count) bind(c, name="pcomm_commit_all")
      import
      type(c_ptr), intent(in) :: channels(*)
      integer(c_size_t), value :: count
    end function
    integer(c_int) function c_start(channel, stream) bind(c, name="pcomm_start")
      import
      type(c_ptr), value :: channel, stream
    end function
    integer(c_int) function c_wait(channel, stream) bind(c, name="pcomm_wait")
      import
      type(c_ptr), value :: channel, stream
    end function
    integer(c_int) function c_exchange(channel, stream) bind(c, name="pcomm_exchange")
      import
      type(c_ptr), value :: channel, stream
    end function
    integer(c_int) function c_fence(channel, stream) bind(c, name="pcomm_fence")
      import
      type(c_ptr), value :: channel, stream
    end function
    integer(c_int) function c_test(channel, ready) bind(c, name="pcomm_test")
      import
      type(c_ptr), value :: channel
      integer(c_int) :: ready
    end function
    integer(c_int) function c_messages(channel, count) bind(c, name="pcomm_channel_messages")
      import
      type(c_ptr), value :: channel
      integer(c_size_t) :: count
    end function
    integer(c_int) function pcomm_f_route(channel, message, name) bind(c)
      import
      type(c_ptr), value :: channel
      integer(c_int), value :: message
      type(c_ptr) :: name
    end function
    integer(c_int) function c_capturable(channel, yes) bind(c, name="pcomm_channel_capturable")
      import
      type(c_ptr), value :: channel
      integer(c_int) :: yes
    end function
    integer(c_int) function pcomm_f_print(channel, text) bind(c)
      import
      type(c_ptr), value :: channel
      type(c_ptr) :: text
    end function
    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
    subroutine c_free(memory) bind(c, name="free")
      import
      type(c_ptr), value :: memory
    end subroutine
  end interface
end module
