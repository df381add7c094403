program test_fortran
  use handle_cases, only: integer_handles_work, integer_handles_work_in_the_other_calls
  use element_cases
  use moving_cases
  use pattern_cases
  use view_cases
  implicit none

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  next = modulo(rank + 1, ranks)
  previous = modulo(rank - 1, ranks)
  call ok(pcomm_context_create(MPI_COMM_WORLD, MPI_INFO_NULL, world))

  call statuses_are_those_of_c()
  call queries_answer()
  call a_context_by_id_has_its_own_ranks()
  call bad_views_are_refused()
  call sections_travel_in_array_element_order()
  call components_are_not_copied()
  call every_kind_has_its_type()
  call strings_travel_whole()
  call types_that_fit_are_taken()
  call halves_are_added_as_floats()
  call types_that_do_not_fit_are_refused()
  call halo_dimensions_are_the_arrays()
  call arrays_swap_and_grow()
  call counts_count_the_last_dimension()
  call slots_are_filled_and_read()
  call channels_pair_across_a_set()
  call allreduce_takes_plain_variables()
  call patches_follow_the_arrays_bounds()
  call a_mesh_sums_shared_nodes()
  call integer_handles_work()
  call integer_handles_work_in_the_other_calls()

  call ok(pcomm_context_free(world))
  call expect(.not. c_associated(world%handle), 'free clears the handle')
  if (rank == 0) print '(i0, a)', expectations, ' expectations held'
  call MPI_Finalize()

contains

  subroutine statuses_are_those_of_c()
    integer, parameter :: errors(*) = [PCOMM_ERR_ARG, PCOMM_ERR_STATE, PCOMM_ERR_MATCH, &
      PCOMM_ERR_TIMEOUT, PCOMM_ERR_UNSUPPORTED, PCOMM_ERR_NOMEM, PCOMM_ERR_MPI, PCOMM_ERR_CUDA, &
      PCOMM_ERR_VERBS, PCOMM_ERR_SYSTEM, PCOMM_ERR_PLAN, PCOMM_ERR_CAPACITY]
    character(*), parameter :: names(*) = [character(11) :: 'ARG', 'STATE', 'MATCH', 'TIMEOUT', &
      'UNSUPPORTED', 'NOMEM', 'MPI', 'CUDA', 'VERBS', 'SYSTEM', 'PLAN', 'CAPACITY']
    integer :: i
    do i = 1, size(errors)
      call expect(pcomm_status_name(errors(i)) == 'PCOMM_ERR_'//names(i), names(i))
    end do
    call expect(index(pcomm_status_name(size(errors) + 1), 'unknown') > 0, 'no status is missing')
    call expect(pcomm_version() >= 100, 'the version')
  end subroutine

  subroutine queries_answer()
    integer, target :: out(2), in(2), added(2), total(2)
    type(pcomm_channel) :: channel
    character(80) :: name = 'edges'
    character(:), allocatable :: route
    integer :: count
    logical :: yes
    call ok(pcomm_channel_create(world, channel))
    call ok(pcomm_channel_set_name(channel, name))
    call fails(PCOMM_ERR_ARG, pcomm_channel_set_name(channel, repeat('n', 64)), 'name')
    call ok(pcomm_send_init(channel, c_loc(out), 2, MPI_INTEGER, rank, 4321))
    call ok(pcomm_recv_init(channel, c_loc(in), 2, MPI_INTEGER, rank, 4321))
    call ok(pcomm_send_init(channel, c_loc(out), 2, MPI_INTEGER, next, 0))
    call ok(pcomm_accumulate_init(channel, c_loc(added), 2, MPI_INTEGER, MPI_SUM, previous, 0))
    call ok(pcomm_send_init(channel, c_loc(out), 2, MPI_INTEGER, MPI_PROC_NULL, 0))
    call ok(pcomm_channel_messages(channel, count))
    call expect(count == 5, 'the count of messages')
    call ok(pcomm_allreduce_init(channel, c_loc(out), c_loc(total), 2, MPI_INTEGER, MPI_SUM))
    call fails(PCOMM_ERR_STATE, pcomm_start(channel), 'commit')
    call ok(pcomm_commit(channel))

    call ok(pcomm_channel_route(channel, 1, route))
    call expect(route == 'self' .and. len(route) == 4, 'the first route')
    call ok(pcomm_channel_route(channel, 5, route))
    call expect(route == 'none', 'the fifth route')
    call fails(PCOMM_ERR_ARG, pcomm_channel_route(channel, 0, route), 'from 1')
    call ok(pcomm_channel_capturable(channel, yes))
    call expect(.not. yes, 'host memory cannot be captured')
    call print_reaches_a_unit(channel)

    out = [3, 4]
    added = 10
    call ok(pcomm_start(channel, stream=0_c_intptr_t))
    call ok(pcomm_wait(channel, stream=0_c_intptr_t))
    call ok(pcomm_test(channel, yes))
    call ok(pcomm_fence(channel))
    call expect(yes .and. all(in == out .and. added == 10 + out .and. total == ranks*out), 'values')
    call ok(pcomm_channel_free(channel))
  end subroutine

  ! Its ranks are MPI's in reverse, and MPI only carries the id.
  subroutine a_context_by_id_has_its_own_ranks()
    character(PCOMM_ID_BYTES) :: id
    character(20) :: short
    type(pcomm_context) :: context
    type(pcomm_channel) :: channel
    integer, target :: out(2), in(2)
    integer :: own, count, round
    own = ranks - 1 - rank
    call fails(PCOMM_ERR_ARG, pcomm_id_create(short), 'PCOMM_ID_BYTES')
    if (own == 0) call ok(pcomm_id_create(id))
    call MPI_Bcast(id, len(id), MPI_CHARACTER, ranks - 1, MPI_COMM_WORLD)
    call fails(PCOMM_ERR_ARG, pcomm_context_create_by_id(repeat('x', PCOMM_ID_BYTES), own, ranks, &
                                                         MPI_INFO_NULL%MPI_VAL, context), 'longer')
    id = repeat(' ', rank)//id(:len(id) - rank) ! as list-directed output leaves it
    call ok(pcomm_context_create_by_id(id, own, ranks, MPI_INFO_NULL, context))
    call ok(pcomm_context_rank(context, own))
    call ok(pcomm_context_size(context, count))
    call expect(own == ranks - 1 - rank .and. count == ranks, 'the rank and size')
    call ok(pcomm_channel_create(context, channel))
    call ok(pcomm_send_init_view(channel, pcomm_view(out), modulo(own + 1, count), 0))
    call ok(pcomm_recv_init_view(channel, pcomm_view(in), modulo(own - 1, count), 0))
    call ok(pcomm_commit(channel))
    do round = 1, 3
      out = values(rank, round, 2)
      call ok(pcomm_exchange(channel))
      call expect(all(in == values(next, round, 2)), 'a ring by id')
    end do
    call ok(pcomm_channel_free(channel))
    call ok(pcomm_context_free(context))
    call fails(PCOMM_ERR_ARG, pcomm_context_rank(context, own), 'pcomm: ')
  end subroutine

  subroutine print_reaches_a_unit(channel)
    type(pcomm_channel), intent(in) :: channel
    character(300) :: line
    integer :: unit, failed, tagged
    open (newunit=unit, status='scratch')
    call ok(pcomm_channel_print(channel, unit))
    rewind (unit)
    tagged = 0
    do
      read (unit, '(a)', iostat=failed) line
      if (failed /= 0) exit
      if (index(line, '4321') > 0) tagged = tagged + 1
    end do
    close (unit)
    call expect(tagged == 2, 'the printed lines')
    open (newunit=unit, status='scratch', form='unformatted')
    call fails(PCOMM_ERR_SYSTEM, pcomm_channel_print(channel, unit), 'pcomm: ')
    close (unit)
  end subroutine
end program
