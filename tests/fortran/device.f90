! The module on device memory. The host never touches the arrays: they only describe that memory.
program test_fortran_device
  use mpi_f08
  use cuda
  implicit none
  integer :: level

  call MPI_Init_thread(MPI_THREAD_MULTIPLE, level)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  next = modulo(rank + 1, ranks)
  previous = modulo(rank - 1, ranks)
  if (.not. open_device()) then
    if (rank == 0) print '(a)', 'skipped: there is no GPU'
    call MPI_Finalize()
    stop 77
  end if
  call create_ring()

  call sections_travel()
  call fields_swap()
  call counts_are_on_the_device()
  call kernels_fill_and_read_slots()
  call channels_pair_across_a_set()
  call allreduce_takes_either_memory()
  call patterns_fill_ghosts_and_sum()

  call ok(pcomm_context_free(world))
  call close_device()
  if (rank == 0) print '(i0, a)', expectations, ' expectations held'
  call MPI_Finalize()

contains

  subroutine create_ring()
    type(MPI_Comm) :: ring
    call MPI_Cart_create(MPI_COMM_WORLD, 1, [ranks], [.true.], .false., ring)
    call ok(pcomm_context_create(ring, MPI_INFO_NULL, world))
    call MPI_Comm_free(ring)
  end subroutine

  ! Only a channel whose memory is all on the device can be captured.
  subroutine finish(channel)
    type(pcomm_channel), intent(inout) :: channel
    logical :: capturable
    call ok(pcomm_channel_capturable(channel, capturable))
    call expect(capturable, 'the memory counts as the device''s')
    call ok(pcomm_fence(channel, stream))
    call ok(pcomm_channel_free(channel))
  end subroutine

  subroutine sections_travel()
    integer, pointer :: a(:, :), b(:, :)
    type(pcomm_channel) :: channel
    integer :: sent(4, 5), wanted(4, 5), round
    call c_f_pointer(device_memory(80), a, [4, 5])
    call c_f_pointer(device_memory(80), b, [4, 5])
    call ok(pcomm_channel_create(world, channel))
    call ok(pcomm_send_init_view(channel, pcomm_view(a(4:1:-2, 2:4)), next, 0))
    call ok(pcomm_recv_init_view(channel, pcomm_view(b(2:3, 1:5:2)), previous, 0))
    call ok(pcomm_send_init(channel, c_loc(a), 4, MPI_INTEGER, next, 1))
    call ok(pcomm_accumulate_init_view(channel, pcomm_view(b(:, 2)), MPI_SUM, previous, 1))
    call ok(pcomm_commit(channel))
    do round = 1, 3
      call put(c_loc(a), values(rank, round, 20))
      call put(c_loc(b), spread(7, 1, 20))
      call ok(pcomm_start(channel, stream))
      call ok(pcomm_wait(channel, stream))
      sent = reshape(values(previous, round, 20), [4, 5])
      wanted = 7
      wanted(2:3, 1:5:2) = sent(4:1:-2, 2:4)
      wanted(:, 2) = 7 + sent(:, 1)
      call expect(all(fetched(c_loc(b), 20) == [wanted]), 'sections')
    end do
    call finish(channel)
  end subroutine

  subroutine fields_swap()
    integer, pointer :: u(:, :), v(:, :), spare(:, :)
    integer, target :: on_host(4, 2)
    type(pcomm_channel) :: halo
    type(pcomm_movable) :: field
    integer :: round
    call c_f_pointer(device_memory(32), u, [4, 2])
    call c_f_pointer(device_memory(32), v, [4, 2])
    call ok(pcomm_channel_create(world, halo))
    call ok(pcomm_movable_init(halo, pcomm_view(u), field))
    call ok(pcomm_halo_init(halo, pcomm_view(u), [1], PCOMM_STENCIL_STAR))
    call ok(pcomm_commit(halo))
    do round = 1, 4
      call put(c_loc(u), values(rank, round, 8))
      call put(c_loc(v), spread(-1, 1, 8))
      call ok(pcomm_exchange(halo, stream))
      call expect(all(fetched(c_loc(u), 8) == with_ghosts(round)), 'the halo of a movable')
      call expect(all(fetched(c_loc(v), 8) == -1), 'the other field')
      spare => u
      u => v
      v => spare
      call ok(pcomm_rebind(halo, field, pcomm_view(u)))
    end do
    call fails(PCOMM_ERR_ARG, pcomm_rebind(halo, field, pcomm_view(on_host)), 'memory')
    call finish(halo)
  end subroutine

  ! A field of 4 by 2 after its halo, along the first index.
  function with_ghosts(round)
    integer, intent(in) :: round
    integer :: with_ghosts(8), left(8), right(8)
    left = values(previous, round, 8)
    right = values(next, round, 8)
    with_ghosts = values(rank, round, 8)
    with_ghosts([1, 5]) = left([3, 7])
    with_ghosts([4, 8]) = right([2, 6])
  end function

  subroutine counts_are_on_the_device()
    integer, pointer :: leaving(:, :), arriving(:, :)
    integer(c_size_t), pointer :: sent, received
    type(pcomm_channel) :: channel
    integer, parameter :: counts(*) = [2, 0, 4, 3]
    integer :: wanted(8), round, n
    call c_f_pointer(device_memory(24), leaving, [2, 3])
    call c_f_pointer(device_memory(32), arriving, [2, 4])
    call c_f_pointer(device_memory(8), sent)
    call c_f_pointer(device_memory(8), received)
    call ok(pcomm_channel_create(world, channel))
    call ok(pcomm_send_init_counted_view(channel, pcomm_view(leaving), sent, next, 0))
    call ok(pcomm_recv_init_counted_view(channel, pcomm_view(arriving), received, previous, 0))
    call ok(pcomm_commit(channel))
    do round = 1, size(counts)
      n = counts(round)
      call put(c_loc(leaving), values(rank, round, 6))
      call put(c_loc(arriving), spread(-1, 1, 8))
      call put_count(c_loc(sent), n)
      call ok(pcomm_exchange(channel, stream))
      if (n > 3) then
        call fails(PCOMM_ERR_CAPACITY, pcomm_fence(channel, stream), 'capacity')
        n = 0
      end if
      wanted = -1
      wanted(:2*n) = values(previous, round, 2*n)
      call expect(fetched_count(c_loc(received)) == n, 'the count')
      call expect(all(fetched(c_loc(arriving), 8) == wanted), 'the counted columns')
    end do
    call finish(channel)
  end subroutine

  subroutine kernels_fill_and_read_slots()
    logical(c_bool), parameter :: fill = .true., drain = .false.
    integer(c_size_t), pointer :: sent, received
    type(pcomm_channel) :: channel
    type(pcomm_slot_handle) :: outbox, inbox
    type(c_ptr) :: out, in
    integer :: round
    out = device_memory(16)
    in = device_memory(16)
    call c_f_pointer(device_memory(8), sent)
    call c_f_pointer(device_memory(8), received)
    call ok(pcomm_channel_create(world, channel))
    call ok(pcomm_send_init_slot(channel, 4, MPI_INTEGER, PCOMM_SPACE_DEVICE, next, 0, sent))
    call ok(pcomm_recv_init_slot(channel, 4, MPI_INTEGER, PCOMM_SPACE_DEVICE, previous, 0, &
                                 received))
    call ok(pcomm_commit(channel))
    call ok(pcomm_slot_get_handle(channel, 1, outbox))
    call ok(pcomm_slot_get_handle(channel, 2, inbox))
    do round = 1, 4
      call put(out, values(rank, round, 4))
      call put_count(c_loc(sent), round)
      call cuda_ok(copy_slot(outbox, out, round, fill, stream))
      call ok(pcomm_exchange(channel, stream))
      call cuda_ok(copy_slot(inbox, in, round, drain, stream))
      call expect(all(fetched(in, round) == values(previous, round, round)), 'a slot')
      call expect(fetched_count(c_loc(received)) == round, 'the count of a slot')
    end do
    call finish(channel)
  end subroutine

  ! These rounds take the default stream.
  subroutine channels_pair_across_a_set()
    type(pcomm_channel) :: set(2)
    type(c_ptr) :: out, in
    integer :: round
    out = device_memory(12)
    in = device_memory(12)
    call ok(pcomm_channel_create(world, set(1)))
    call ok(pcomm_channel_create(world, set(2)))
    call ok(pcomm_send_init(set(1), out, 3, MPI_INTEGER, next, 0))
    call ok(pcomm_recv_init(set(2), in, 3, MPI_INTEGER, previous, 0))
    call ok(pcomm_commit_all(set))
    do round = 1, 3
      call put(out, values(rank, round, 3))
      call cuda_ok(cudaStreamSynchronize(stream))
      call ok(pcomm_start(set(1)))
      call ok(pcomm_exchange(set(2)))
      call ok(pcomm_wait(set(1)))
      call ok(pcomm_fence(set(1)))
      call expect(all(fetched(in, 3) == values(previous, round, 3)), 'a set')
    end do
    call finish(set(1))
    call finish(set(2))
  end subroutine

  subroutine allreduce_takes_either_memory()
    real(dp), pointer :: partial
    integer, pointer :: local(:), total(:)
    real(dp) :: norm
    integer :: round
    call c_f_pointer(device_memory(8), partial)
    call c_f_pointer(device_memory(12), local, [3])
    call c_f_pointer(device_memory(12), total, [3])
    do round = 1, 3
      call put(c_loc(partial), transfer(0.5_dp*round*(rank + 1), [0]))
      call put(c_loc(local), values(rank, round, 3))
      call ok(pcomm_allreduce(world, partial, norm, MPI_SUM, stream))
      call expect(norm == 0.25_dp*round*ranks*(ranks + 1), 'from the device to the host')
      call ok(pcomm_allreduce(world, local, total, MPI_MAX, stream))
      call expect(all(fetched(c_loc(total), 3) == values(ranks - 1, round, 3)), 'on the device')
      call ok(pcomm_allreduce(world, local, local, MPI_MIN, stream))
      call expect(all(fetched(c_loc(local), 3) == values(0, round, 3)), 'in place')
      call ok(pcomm_allreduce(world, [round, 1], total(2:3), MPI_SUM, stream))
      call expect(all(fetched(c_loc(total(2)), 2) == ranks*[round, 1]), 'to the device')
    end do
  end subroutine

  ! The mesh is a ring of nodes, of which a rank has two and shares both.
  subroutine patterns_fill_ghosts_and_sum()
    integer, pointer :: u(:, :), force(:)
    type(pcomm_patch) :: patch
    type(pcomm_pattern) :: grid, mesh
    type(pcomm_channel) :: channel
    integer :: left(2), right(2), round
    call c_f_pointer(device_memory(32), u, [4, 2])
    call c_f_pointer(device_memory(8), force, [2])
    patch = pcomm_patch([2*rank], [2*rank + 3], [1])
    call ok(pcomm_pattern_create_grid(world, [2*ranks], [patch], PCOMM_STENCIL_STAR, grid))
    call ok(pcomm_pattern_create_mesh(world, [rank, next], mesh))
    call ok(pcomm_channel_create(world, channel))
    call ok(pcomm_pattern_halo_init(channel, grid, pcomm_view(u)))
    call ok(pcomm_pattern_accumulate_init(channel, mesh, pcomm_view(force), MPI_SUM))
    call ok(pcomm_pattern_free(grid))
    call ok(pcomm_pattern_free(mesh))
    call ok(pcomm_commit(channel))
    do round = 1, 3
      call put(c_loc(u), values(rank, round, 8))
      call put(c_loc(force), values(rank, round, 2))
      call ok(pcomm_exchange(channel, stream))
      left = values(previous, round, 2)
      right = values(next, round, 2)
      call expect(all(fetched(c_loc(u), 8) == with_ghosts(round)), 'the halo of a patch')
      call expect(all(fetched(c_loc(force), 2) == values(rank, round, 2) + [left(2), right(1)]), &
                  'the shared nodes')
    end do
    call finish(channel)
  end subroutine
end program
