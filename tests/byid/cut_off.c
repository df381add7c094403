/* Ranks that lose their connection to rank 0. */
#include <netinet/tcp.h>

#include "bootstrap/tcp/id.h"
#include "scenarios/process.h"

#define MOST_DESCRIPTORS 1024

static pcomm_context *join(MPI_Comm comm, in_port_t *port) {
  const pcomm_id id = test_id(comm);
  pcomm_rendezvous rendezvous;
  pcomm_context *context;
  int rank, size;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  MPI_Info info = test_info(NULL);
  OK(pcomm_id_parse(&id, &rendezvous));
  OK(pcomm_context_create_by_id(&id, rank, size, info, &context));
  MPI_Info_free(&info);
  *port = rendezvous.address.four.sin_port;
  return context;
}

/* Whether a descriptor is either end of a connection to the hub. */
static bool is_line(int descriptor, in_port_t port) {
  pcomm_ip_address own = {.six = {0}}, other = {.six = {0}};
  return !getsockname(descriptor, &own.any, &(socklen_t){sizeof own}) &&
         !getpeername(descriptor, &other.any, &(socklen_t){sizeof other}) &&
         own.any.sa_family == AF_INET && (own.four.sin_port == port || other.four.sin_port == port);
}

static void cut_lines(in_port_t port) {
  for (int line = 0; line < MOST_DESCRIPTORS; line++)
    if (is_line(line, port)) ck_assert(!shutdown(line, SHUT_RDWR));
}

static int option_of(int descriptor, int level, int name) {
  int value = 0;
  ck_assert(!getsockopt(descriptor, level, name, &value, &(socklen_t){sizeof value}));
  return value;
}

/* A machine that vanishes closes nothing, so only probes can find that out. */
TEST(both_ends_give_up_a_silent_machine_within_five_minutes) {
  in_port_t port;
  pcomm_context *context = join(MPI_COMM_WORLD, &port);
  int lines = 0;
  for (int line = 0; line < MOST_DESCRIPTORS; line++) {
    if (!is_line(line, port)) continue;
    lines++;
    ck_assert(option_of(line, SOL_SOCKET, SO_KEEPALIVE));
    const int probing =
        option_of(line, IPPROTO_TCP, TCP_KEEPINTVL) * option_of(line, IPPROTO_TCP, TCP_KEEPCNT);
    ck_assert_int_le(option_of(line, IPPROTO_TCP, TCP_KEEPIDLE) + probing, 300);
  }
  ck_assert_int_eq(lines, test_rank ? 1 : test_size - 1);
  OK(pcomm_context_free(&context));
}

/* Any create or free releases what earlier contexts have had to keep. */
static void release_leftovers(void) {
  in_port_t port;
  test_barrier();
  pcomm_context *other = join(MPI_COMM_SELF, &port);
  OK(pcomm_context_free(&other));
}

/* Rank `_i` is cut off. Rank 2 frees last, and maps rank 1's inbox until then. */
TEST_CASE(without_the_hub_device_memory_is_kept_only_while_a_peer_maps_it, false, 3,
          test_on_device()) {
  void *out = test_alloc(test_path->memory, 64), *in = test_alloc(test_path->memory, 64);
  usage before = {0};
  for (int cut = 0; cut < 2; cut++) { /* the first turn warms up */
    in_port_t port;
    before = usage_now();
    pcomm_context *context = join(MPI_COMM_WORLD, &port);
    pcomm_channel *channel = test_channel_on(context);
    OK(pcomm_send_init(channel, out, 64, MPI_BYTE, test_previous, 0));
    OK(pcomm_recv_init(channel, in, 64, MPI_BYTE, test_next, 0));
    OK(pcomm_commit(channel));
    test_expect_route(channel, 0, "memory");
    test_barrier();
    if (cut && test_rank == _i) cut_lines(port);
    while (cut && pcomm_fence(channel, test_stream) == PCOMM_OK)
      test_sleep(0.001);
    if (cut && test_rank == 2) {
      release_leftovers();
      (void)usage_now();
    }
    OK(pcomm_channel_free(&channel));
    OK(pcomm_context_free(&context));
    if (cut && test_rank != 2) {
      release_leftovers();
      const usage meanwhile = usage_now();
      if (test_rank == 1) ck_assert_int_gt(meanwhile.descriptors, before.descriptors);
    }
    release_leftovers();
  }
  expect_growth(before, (usage){.bytes = 16 * MIB, .mappings = 20, .descriptors = 0});
}
