! pcomm_view(array, datatype): how the datatype must fit the array's elements.
module element_cases
  use, intrinsic :: iso_c_binding
  use mpi_f08
  use support
  implicit none

  type, bind(c) :: particle
    real(c_double) :: x
    integer(c_int) :: id
  end type

contains

  ! Every letter differs by sender, round and place.
  function words(sender, round, count)
    integer, intent(in) :: sender, round, count
    character(8) :: words(count)
    integer :: i, j
    do concurrent(i=1:count, j=1:8)
      words(i) (j:j) = achar(33 + modulo(31*sender + 17*round + 8*i + j, 90))
    end do
  end function

  subroutine strings_travel_whole()
    type label
      character(8) :: text
      character(3) :: other
    end type
    character(8), target :: names(3), whole(3), sparse(5), alone, padded(3)
    character(:), allocatable, target :: deferred(:)
    character(0), target :: nothing(2)
    character, target :: letters(24)
    type(label), target :: labels(3)
    character(8) :: sent(3)
    type(pcomm_channel) :: channel
    integer :: round, tag
    allocate (character(8) :: deferred(3))
    call ok(pcomm_channel_create(world, channel))
    do tag = 1, 5
      call ok(pcomm_send_init_view(channel, pcomm_view(names, MPI_CHARACTER), next, tag))
    end do
    call receive(pcomm_view(whole, MPI_CHARACTER), 1)
    call receive(pcomm_view(sparse(5:1:-2), MPI_CHARACTER), 2)
    call receive(pcomm_view(letters, MPI_CHARACTER), 3)
    call receive(pcomm_view(labels%text, MPI_CHARACTER), 4)
    call receive(pcomm_view(deferred, MPI_BYTE), 5)
    call ok(pcomm_send_init_view(channel, pcomm_view(names(2), MPI_CHARACTER), next, 6))
    call receive(pcomm_view(alone, MPI_CHARACTER), 6)
    call ok(pcomm_send_init_view(channel, pcomm_view(names(:) (2:4), MPI_CHARACTER), next, 7))
    call receive(pcomm_view(padded(:) (5:7), MPI_CHARACTER), 7)
    call ok(pcomm_send_init_view(channel, pcomm_view(nothing, MPI_CHARACTER), next, 8))
    call receive(pcomm_view(nothing, MPI_CHARACTER), 8)
    call ok(pcomm_commit(channel))
    do round = 1, 3
      names = words(rank, round, 3)
      sparse = 'gap'
      padded = '--------'
      labels = label('', 'own')
      call ok(pcomm_start(channel, PCOMM_STREAM_NONE))
      call ok(pcomm_wait(channel, PCOMM_STREAM_NONE))
      call ok(pcomm_fence(channel, PCOMM_STREAM_NONE))
      sent = words(previous, round, 3)
      call expect(all(whole == sent), 'strings')
      call expect(all(sparse(5:1:-2) == sent) .and. all(sparse(2:4:2) == 'gap'), 'a section')
      call expect(all(letters == transfer(sent, letters)), 'single letters')
      call expect(all(labels%text == sent .and. labels%other == 'own'), 'a component')
      call expect(all(deferred == sent), 'a deferred length')
      call expect(alone == sent(2), 'a scalar')
      call expect(all(padded == '----'//sent(:) (2:4)//'-'), 'substrings')
    end do
    call ok(pcomm_channel_free(channel))
  contains
    subroutine receive(view, number)
      type(pcomm_view), intent(in) :: view
      integer, intent(in) :: number
      call ok(pcomm_recv_init_view(channel, view, previous, number))
    end subroutine
  end subroutine

  subroutine types_that_fit_are_taken()
    type(particle), target :: out(3), in(3)
    complex(dp), target :: z(3)
    character(8), target :: names(3), got(3)
    type(MPI_Datatype) :: record, pair, word
    type(pcomm_channel) :: channel
    integer :: round
    call MPI_Type_create_struct(2, [1, 1], [0_MPI_ADDRESS_KIND, 8_MPI_ADDRESS_KIND], &
                                [MPI_DOUBLE, MPI_INT], record)
    call MPI_Type_contiguous(2, MPI_DOUBLE_PRECISION, pair)
    call MPI_Type_contiguous(8, MPI_CHARACTER, word)
    call ok(pcomm_channel_create(world, channel))
    call ok(pcomm_send_init_view(channel, pcomm_view(out, record), next, 0))
    call ok(pcomm_recv_init_view(channel, pcomm_view(in, record), previous, 0))
    call ok(pcomm_send_init_view(channel, pcomm_view(names, word), next, 1))
    call ok(pcomm_recv_init_view(channel, pcomm_view(got, MPI_CHARACTER), previous, 1))
    call ok(pcomm_allreduce_init_view(channel, pcomm_view(z, pair), pcomm_view(z, pair), MPI_SUM))
    call ok(pcomm_commit(channel))
    call MPI_Type_free(record)
    call MPI_Type_free(pair)
    call MPI_Type_free(word)
    do round = 1, 3
      out%id = values(rank, round, 3)
      out%x = -out%id
      names = words(rank, round, 3)
      z = cmplx(round, -1, dp)
      call ok(pcomm_exchange(channel, PCOMM_STREAM_NONE))
      call expect(all(in%id == values(previous, round, 3) .and. in%x == -in%id), 'a derived type')
      call expect(all(got == words(previous, round, 3)), 'a datatype for a whole string')
      call expect(all(z == ranks*cmplx(round, -1, dp)), 'complex numbers as pairs of reals')
    end do
    call ok(pcomm_channel_free(channel))
  end subroutine

  ! They are kept in integers. Doubling one adds 1 to its exponent, which lies in other bits in each.
  subroutine halves_are_added_as_floats()
    integer(c_int16_t), parameter :: one(2) = int([15*1024, 127*128], c_int16_t)
    integer(c_int16_t), parameter :: exponent_step(2) = int([1024, 128], c_int16_t)
    integer(c_int16_t), target :: x(2)
    type(MPI_Datatype) :: types(2)
    type(pcomm_channel) :: channel
    integer :: round, i
    call ok(pcomm_type_float16(types(1)))
    call ok(pcomm_type_bfloat16(types(2)))
    call ok(pcomm_channel_create(world, channel))
    do i = 1, 2
      call ok(pcomm_send_init_view(channel, pcomm_view(x(i), types(i)), next, i))
      call ok(pcomm_accumulate_init_view(channel, pcomm_view(x(i), types(i)), MPI_SUM, previous, i))
      call MPI_Type_free(types(i))
    end do
    call ok(pcomm_commit(channel))
    x = one
    do round = 1, 3
      call ok(pcomm_exchange(channel))
      call expect(all(x == one + round*exponent_step), 'sums of 16-bit floats')
    end do
    call ok(pcomm_channel_free(channel))
  end subroutine

  subroutine types_that_do_not_fit_are_refused()
    real(dp), target :: r8(4)
    real, target :: r4(4)
    integer, target :: i4(4)
    logical, target :: flags(4)
    complex, target :: c4(4)
    character(8), target :: names(3)
    type(particle), target :: particles(2)
    type(MPI_Datatype) :: apart, overlapping
    type(pcomm_channel) :: channel
    integer :: count
    call MPI_Type_vector(2, 1, 2, MPI_REAL, apart)
    call MPI_Type_create_resized(apart, 0_MPI_ADDRESS_KIND, 4_MPI_ADDRESS_KIND, overlapping)
    call ok(pcomm_channel_create(world, channel))
    call refused(pcomm_view(r8, MPI_REAL), "take 8 bytes, but the datatype's extent is 4")
    call refused(pcomm_view(r4, MPI_DOUBLE_PRECISION), 'take 4 bytes')
    call refused(pcomm_view(r8(1), MPI_BYTE), 'extent is 1')
    call refused(pcomm_view(i4, MPI_CHARACTER), 'extent is 1')
    call refused(pcomm_view(names, MPI_INTEGER), 'extent is 4')
    call refused(pcomm_view(particles, MPI_DOUBLE), 'take 16 bytes')
    call refused(pcomm_view(r4, overlapping), 'reaches outside')
    call refused(pcomm_view(r4, MPI_INTEGER), 'another type')
    call refused(pcomm_view(i4, MPI_REAL), 'another type')
    call refused(pcomm_view(i4, MPI_LOGICAL), 'another type')
    call refused(pcomm_view(flags, MPI_INTEGER), 'another type')
    call refused(pcomm_view(r8, MPI_COMPLEX), 'another type')
    call refused(pcomm_view(r8, MPI_2REAL), 'another type')
    call refused(pcomm_view(c4, MPI_DOUBLE_PRECISION), 'another type')
    call refused(pcomm_view(names, MPI_INTEGER8), 'another type')
    call ok(pcomm_channel_messages(channel, count))
    call expect(count == 0, 'nothing is recorded')
    call ok(pcomm_channel_free(channel))
    call MPI_Type_free(overlapping)
    call MPI_Type_free(apart)
  contains
    subroutine refused(bad, text)
      type(pcomm_view), intent(in) :: bad
      character(*), intent(in) :: text
      call fails(PCOMM_ERR_ARG, pcomm_send_init_view(channel, bad, next, 0), text)
      call fails(PCOMM_ERR_ARG, pcomm_allreduce_init_view(channel, bad, bad, MPI_SUM), text)
    end subroutine
  end subroutine
end module
