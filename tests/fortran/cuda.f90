! Device memory, as a Fortran program with no CUDA compiler gets it: from CUDA's C runtime.
module cuda
  use, intrinsic :: iso_c_binding
  use support
  implicit none

  integer(c_int), parameter :: cudaMemcpyDefault = 4, cudaStreamNonBlocking = 1
  integer(c_intptr_t) :: stream
  type(c_ptr), allocatable, private :: allocations(:)

  interface
    integer(c_int) function cudaGetDeviceCount(count) bind(c, name="cudaGetDeviceCount")
      import
      integer(c_int) :: count
    end function
    integer(c_int) function cudaMalloc(memory, bytes) bind(c, name="cudaMalloc")
      import
      type(c_ptr) :: memory
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function cudaFree(memory) bind(c, name="cudaFree")
      import
      type(c_ptr), value :: memory
    end function
    integer(c_int) function cudaMemcpyAsync(to, from, bytes, kind, stream) &
        bind(c, name="cudaMemcpyAsync")
      import
      type(c_ptr), value :: to, from
      integer(c_size_t), value :: bytes
      integer(c_int), value :: kind
      integer(c_intptr_t), value :: stream
    end function
    integer(c_int) function cudaStreamCreateWithFlags(stream, flags) &
        bind(c, name="cudaStreamCreateWithFlags")
      import
      integer(c_intptr_t) :: stream
      integer(c_int), value :: flags
    end function
    integer(c_int) function cudaStreamSynchronize(stream) bind(c, name="cudaStreamSynchronize")
      import
      integer(c_intptr_t), value :: stream
    end function
    integer(c_int) function cudaStreamDestroy(stream) bind(c, name="cudaStreamDestroy")
      import
      integer(c_intptr_t), value :: stream
    end function
    ! Launches a kernel that copies `count` integers into a slot, or out of one.
    integer(c_int) function copy_slot(slot, array, count, into_slot, stream) bind(c)
      import
      type(pcomm_slot_handle), intent(in) :: slot
      type(c_ptr), value :: array
      integer(c_int), value :: count
      logical(c_bool), value :: into_slot
      integer(c_intptr_t), value :: stream
    end function
  end interface

contains

  subroutine cuda_ok(code)
    integer(c_int), intent(in) :: code
    call expect(code == 0, 'a call of CUDA')
  end subroutine

  ! False if there is no GPU. The stream does not wait for the default one, so a call that drops
  ! its stream argument comes out of order.
  logical function open_device()
    integer(c_int) :: count
    count = 0
    open_device = cudaGetDeviceCount(count) == 0
    open_device = open_device .and. count > 0
    if (.not. open_device) return
    call cuda_ok(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking))
    allocate (allocations(0))
  end function

  subroutine close_device()
    integer :: i
    do i = 1, size(allocations)
      call cuda_ok(cudaFree(allocations(i)))
    end do
    deallocate (allocations)
    call cuda_ok(cudaStreamDestroy(stream))
  end subroutine

  ! It lasts until close_device.
  type(c_ptr) function device_memory(bytes) result(memory)
    integer, intent(in) :: bytes
    call cuda_ok(cudaMalloc(memory, int(bytes, c_size_t)))
    allocations = [allocations, memory]
  end function

  ! Enqueues a copy. CUDA has read `numbers` when it returns, since they are not pinned.
  subroutine put(memory, numbers)
    type(c_ptr), intent(in) :: memory
    integer, intent(in), target, contiguous :: numbers(:)
    call cuda_ok(cudaMemcpyAsync(memory, c_loc(numbers), 4*size(numbers, kind=c_size_t), &
                                 cudaMemcpyDefault, stream))
  end subroutine

  function fetched(memory, count) result(numbers)
    type(c_ptr), intent(in) :: memory
    integer, intent(in) :: count
    integer, target :: numbers(count)
    call cuda_ok(cudaMemcpyAsync(c_loc(numbers), memory, 4_c_size_t*count, cudaMemcpyDefault, &
                                 stream))
    call cuda_ok(cudaStreamSynchronize(stream))
  end function

  ! The same for a count, which is as long as two integers.
  subroutine put_count(memory, count)
    type(c_ptr), intent(in) :: memory
    integer, intent(in) :: count
    call put(memory, transfer(int(count, c_size_t), [0]))
  end subroutine

  integer(c_size_t) function fetched_count(memory)
    type(c_ptr), intent(in) :: memory
    fetched_count = transfer(fetched(memory, 2), 0_c_size_t)
  end function
end module
