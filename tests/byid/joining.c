/* Ids, and who may join with one. Every connection here goes to this test's own id, on lo. */
#include <arpa/inet.h>
#include <net/if.h>
#include <poll.h>
#include <unistd.h>

#include "bootstrap/tcp/hub.h"
#include "scenarios/process.h"

static pcomm_context *context;

static pcomm_status join(const pcomm_id *id, int rank, int size, const char *settings) {
  MPI_Info info = test_info(settings);
  const pcomm_status status = pcomm_context_create_by_id(id, rank, size, info, &context);
  MPI_Info_free(&info);
  ck_assert((status == PCOMM_OK) == (context != NULL));
  return status;
}

static void use_and_free(void) {
  static int uses;
  int own = ++uses + test_rank, sum = 0;
  OK(pcomm_allreduce(context, &own, &sum, 1, MPI_INT, MPI_SUM, PCOMM_STREAM_NONE));
  ck_assert_int_eq(sum, uses * test_size + test_size * (test_size - 1) / 2);
  OK(pcomm_context_free(&context));
}

static pcomm_rendezvous parse(const pcomm_id *id) {
  pcomm_rendezvous rendezvous;
  OK(pcomm_id_parse(id, &rendezvous));
  return rendezvous;
}

/* An id with a good checksum, which anyone can make. */
static pcomm_id id_for(in_port_t port, const char *password, const char *answer) {
  pcomm_id id;
  const int length =
      sprintf(id.text, "pcomm_127.0.0.1_%d_%.32s%.32s", ntohs(port), password, answer);
  sprintf(id.text + length, "_%08x", (uint32_t)pcomm_hash(0, id.text, (size_t)length));
  return id;
}

TEST(either_kind_of_context_gives_its_rank_and_size) {
  int rank = -1, size = -1;
  OK(pcomm_context_rank(test_context(), &rank));
  OK(pcomm_context_size(test_context(), &size));
  ck_assert(rank == test_rank && size == test_size);
  FAILS(PCOMM_ERR_ARG, pcomm_context_rank(NULL, &rank));
  FAILS(PCOMM_ERR_ARG, pcomm_context_size(test_context(), NULL));
  /* Ranks that are not MPI's. */
  const pcomm_id id = test_id(MPI_COMM_WORLD);
  OK(join(&id, (test_size - test_rank) % test_size, test_size, NULL));
  OK(pcomm_context_rank(context, &rank));
  OK(pcomm_context_size(context, &size));
  ck_assert(rank == (test_size - test_rank) % test_size && size == test_size);
  use_and_free();
}

TEST(a_damaged_id_is_refused_and_the_good_one_still_serves) {
  const pcomm_id id = test_id(MPI_COMM_WORLD);
  const size_t length = strlen(id.text);
  ck_assert_uint_eq(strspn(id.text, "pcom_.0123456789abdef"), length);
  for (size_t at = 1; at < length; at++)
    for (int cut = 0; cut < 2; cut++) {
      pcomm_id bad = id;
      bad.text[at] = (char)(cut ? 0 : bad.text[at] ^ 1);
      FAILS(PCOMM_ERR_ARG, join(&bad, test_rank, test_size, NULL));
      ERROR_SAYS("cut short or changed");
    }
  pcomm_id bad;
  memset(bad.text, 'a', sizeof bad.text);
  FAILS(PCOMM_ERR_ARG, join(&bad, test_rank, test_size, NULL));
  FAILS(PCOMM_ERR_ARG, join(&(pcomm_id){""}, test_rank, test_size, NULL));
  ERROR_SAYS("is empty");
  FAILS(PCOMM_ERR_ARG, join(NULL, test_rank, test_size, NULL));
  FAILS(PCOMM_ERR_ARG, join(&id, -1, test_size, NULL));
  FAILS(PCOMM_ERR_ARG, join(&id, test_size, test_size, NULL));
  ERROR_SAYS("of size %d has no rank %d", test_size, test_size);
  if (test_rank != 0) {
    FAILS(PCOMM_ERR_ARG, join(&id, 0, test_size, NULL));
    ERROR_SAYS("another process has made it");
  }
  OK(join(&id, test_rank, test_size, NULL));
  use_and_free();
}

TEST_LOOP(blanks_and_a_lines_end_around_an_id_are_dropped, 3) {
  static const char *const padding[][2] = {{"", "\n"}, {"", "\r\n"}, {"\t ", "  "}};
  const pcomm_id id = test_id(MPI_COMM_WORLD);
  pcomm_id padded;
  sprintf(padded.text, "%s%.200s%s", padding[_i][0], id.text, padding[_i][1]);
  OK(join(&padded, test_rank, test_size, NULL));
  use_and_free();
}

TEST(an_id_serves_once) {
  const pcomm_id id = test_id(MPI_COMM_WORLD);
  OK(join(&id, test_rank, test_size, NULL));
  pcomm_context *first = context;
  FAILS(PCOMM_ERR_ARG, join(&id, test_rank, test_size, NULL));
  ERROR_SAYS("has been used");
  ck_assert(!strstr(pcomm_last_error(), strrchr(id.text, '_') - PCOMM_SECRET_DIGITS));
  context = first;
  use_and_free();
}

/* Each rank that has called is told the name, whichever's time is up first. */
TEST_LOOP(a_missing_rank_is_named, 2) {
  const pcomm_id id = test_id(MPI_COMM_WORLD);
  const char *settings = test_rank == _i ? "timeout=1" : "timeout=60";
  if (test_rank != 2) {
    FAILS(PCOMM_ERR_TIMEOUT, join(&id, test_rank, 3, settings));
    ERROR_SAYS("rank %d timed out after waiting 1 s for rank 2", _i);
  }
  test_barrier();
}

TEST(a_missing_rank_0_is_named_and_finds_that_the_others_have_gone) {
  const pcomm_id id = test_id(MPI_COMM_WORLD);
  if (test_rank == 1) {
    FAILS(PCOMM_ERR_TIMEOUT, join(&id, 1, 3, "timeout=0.1"));
    ERROR_SAYS("for rank 0");
  }
  test_barrier();
  if (test_rank != 0) return;
  FAILS(PCOMM_ERR_TIMEOUT, join(&id, 0, 3, NULL));
  ERROR_SAYS("rank 1 has failed");
}

TEST(two_processes_with_one_rank_fail_all) {
  const pcomm_id id = test_id(MPI_COMM_WORLD);
  FAILS(PCOMM_ERR_MATCH, join(&id, test_rank != 0, 3, NULL));
  ERROR_SAYS("two processes have joined as rank 1");
}

TEST(different_sizes_fail_all) {
  const pcomm_id id = test_id(MPI_COMM_WORLD);
  if (test_rank == 2) return;
  FAILS(PCOMM_ERR_MATCH, join(&id, 7 * test_rank, test_rank ? 8 : 2, NULL));
  ERROR_SAYS("rank 7 gives the context's size as 8, but rank 0 as 2");
}

TEST(a_bad_setting_on_rank_0_fails_all) {
  const pcomm_id id = test_id(MPI_COMM_WORLD);
  FAILS(PCOMM_ERR_ARG, join(&id, test_rank, test_size, test_rank ? NULL : "blocks=many"));
  ERROR_SAYS("rank 0: pcomm_blocks");
}

TEST(a_size_beyond_the_descriptors_is_refused_at_once) {
  const pcomm_id id = test_id(MPI_COMM_SELF);
  FAILS(PCOMM_ERR_UNSUPPORTED, join(&id, 0, INT32_MAX, NULL));
  ERROR_SAYS("ulimit -n");
}

TEST(the_halos_and_routes_that_need_mpi_say_so) {
  const pcomm_id id = test_id(MPI_COMM_WORLD);
  OK(join(&id, test_rank, test_size, "ranks_per_node=1 routes=mpi,port,staged transports=mpi"));
  pcomm_channel *channel = test_channel_on(context);
  double field[3];
  const pcomm_view view = pcomm_view_right(field, MPI_DOUBLE, 1, (size_t[]){3});
  FAILS(PCOMM_ERR_UNSUPPORTED, pcomm_halo_init(channel, &view, (int[]){1}, PCOMM_STENCIL_STAR));
  ERROR_SAYS("pcomm_pattern_create_grid");
  FAILS(PCOMM_ERR_UNSUPPORTED,
        pcomm_halo_accumulate_init(channel, &view, (int[]){1}, PCOMM_STENCIL_STAR, MPI_SUM));
  OK(pcomm_send_init(channel, field, 1, MPI_DOUBLE, test_next, 0));
  OK(pcomm_recv_init(channel, field + 1, 1, MPI_DOUBLE, test_previous, 0));
  FAILS(PCOMM_ERR_UNSUPPORTED, pcomm_commit(channel));
  ERROR_SAYS("not mpi: a context by id sends nothing by MPI");
  OK(pcomm_channel_free(&channel));
  OK(pcomm_context_free(&context));
}

TEST(contexts_leave_no_descriptor) {
  const usage before = usage_now();
  for (int i = 0; i < 5; i++) {
    const pcomm_id id = test_id(MPI_COMM_WORLD);
    OK(join(&id, test_rank, test_size, NULL));
    use_and_free();
  }
  expect_growth(before, (usage){.bytes = 16 * MIB, .mappings = 20, .descriptors = 0});
}

/* ---- Strangers ---- */

static int call(const pcomm_rendezvous *to, const void *data, size_t bytes) {
  const int line = socket(AF_INET, SOCK_STREAM, 0);
  ck_assert_msg(!connect(line, &to->address.any, sizeof to->address), "connect: %m");
  (void)send(line, data, bytes, MSG_NOSIGNAL); /* the hub may hang up first */
  return line;
}

static bool is_hung_up(int line, int patience_ms) {
  return poll(&(struct pollfd){line, POLLRDHUP, 0}, 1, patience_ms) == 1;
}

/* They send nothing, a part of a frame, noise, frames that only a rank may send, or too much. */
static void call_as_strangers(const pcomm_rendezvous *to, int *lines, int count) {
  static uint64_t noise[4096], seed;
  for (size_t i = 0; i < TEST_COUNT(noise); i++)
    noise[i] = test_random(&seed);
  const pcomm_frame frames[] = {{.kind = PCOMM_FRAME_HELLO, .bytes = sizeof(pcomm_hello)},
                                {.kind = PCOMM_FRAME_HELLO},
                                {.kind = PCOMM_FRAME_HELLO, .bytes = UINT32_MAX},
                                {.kind = PCOMM_FRAME_LEFT, .tag = PCOMM_ERR_MPI},
                                {.kind = PCOMM_FRAME_MESSAGE}};
  for (int i = 0; i < count; i++)
    lines[i] = i % 4 < 2    ? call(to, noise, i % 4 * 7)
               : i % 4 == 2 ? call(to, noise + i, sizeof noise - i * sizeof *noise)
                            : call(to, &frames[i / 4 % TEST_COUNT(frames)], sizeof *frames);
}

/* In the second case, rank 0 has descriptors for fewer of them than it would hold. */
TEST_LOOP(strangers_join_nothing_and_harm_nothing, 2) {
  enum { STRANGERS = 4 * PCOMM_HUB_CALLERS };
  const pcomm_id id = test_id(MPI_COMM_WORLD);
  const pcomm_rendezvous to = parse(&id);
  const rlim_t few = pcomm_max((rlim_t)usage_now().descriptors + 8, PCOMM_HUB_CALLERS + 4);
  int lines[STRANGERS] = {0}, held = 0;
  const rlim_t limit = test_rank == 0 && _i ? set_limit(RLIMIT_NOFILE, few) : 0;
  if (test_rank == 2) {
    call_as_strangers(&to, lines, STRANGERS);
    const pcomm_id guess = id_for(to.address.four.sin_port, to.answer, to.answer);
    FAILS(PCOMM_ERR_ARG, join(&guess, 2, test_size, NULL));
    ERROR_SAYS("finds no rank 0 with this id");
    for (int i = 0; i < STRANGERS; i++)
      held += !is_hung_up(lines[i], 0);
    ck_assert_int_le(held, PCOMM_HUB_CALLERS);
  }
  OK(join(&id, test_rank, test_size, NULL));
  if (limit) set_limit(RLIMIT_NOFILE, limit);
  for (int i = 0; test_rank == 2 && i < STRANGERS; i++) {
    ck_assert(is_hung_up(lines[i], 30000));
    close(lines[i]);
  }
  use_and_free();
}

/* Another program may have got the port of an old id. This one hangs up once, and then answers. */
TEST_LOOP(a_server_that_lacks_the_secret_is_not_joined, 2) {
  static const char password[] = "0123456789abcdef0123456789abcdef";
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  ck_assert(!bind(listener, (void *)&address, sizeof address) && !listen(listener, 4));
  ck_assert(!getsockname(listener, (void *)&address, &(socklen_t){sizeof address}));
  const pcomm_id id =
      id_for((in_port_t)test_sum(test_rank ? 0 : address.sin_port), password, password);
  int line = -1;
  if (test_rank == 0) {
    const struct {
      pcomm_frame frame;
      char answer[PCOMM_SECRET_DIGITS];
    } welcome = {{.kind = PCOMM_FRAME_WELCOME, .bytes = PCOMM_SECRET_DIGITS}, "a guess"};
    const char other[sizeof welcome] = "HTTP/1.1 400 Bad Request\r\n\r\n";
    close(accept(listener, NULL, NULL));
    line = accept(listener, NULL, NULL);
    ck_assert(write(line, _i ? other : (const char *)&welcome, sizeof other) == sizeof other);
  } else if (test_rank == 1) {
    FAILS(PCOMM_ERR_ARG, join(&id, 1, 2, NULL));
    ERROR_SAYS("finds no rank 0 with this id");
  }
  test_barrier();
  if (line >= 0) close(line);
  close(listener);
}

/* ---- Interfaces ---- */

TEST(an_interface_that_does_not_exist_is_named) {
  pcomm_id id;
  setenv("PCOMM_INTERFACE", "nowhere0", 1);
  FAILS(PCOMM_ERR_ARG, pcomm_id_create(&id));
  ERROR_SAYS("PCOMM_INTERFACE is \"nowhere0\"");
  setenv("PCOMM_INTERFACE", "lo", 1);
}

/* On a made-up list: the best goes, again and again. */
TEST(the_default_interface_is_the_first_that_others_can_reach) {
  static const struct {
    char *name;
    const char *address;
    unsigned flags;
  } rows[] = {{"lo", "127.0.0.1", IFF_RUNNING | IFF_LOOPBACK},
              {"docker0", "192.0.2.1", IFF_UP},
              {"link", "fe80::1", IFF_RUNNING},
              {"six", "2001:db8::1", IFF_RUNNING},
              {"eth0", "192.0.2.2", IFF_RUNNING},
              {"ib0", "192.0.2.3", IFF_RUNNING}};
  pcomm_ip_address addresses[TEST_COUNT(rows)] = {0};
  struct ifaddrs all[TEST_COUNT(rows) + 1] = {
      [TEST_COUNT(rows)] = {.ifa_name = "tun0", .ifa_flags = IFF_RUNNING}};
  for (size_t i = 0; i < TEST_COUNT(rows); i++) {
    const bool six = inet_pton(AF_INET6, rows[i].address, &addresses[i].six.sin6_addr);
    addresses[i].any.sa_family = six ? AF_INET6 : AF_INET;
    all[i] = (struct ifaddrs){.ifa_next = all + i + 1,
                              .ifa_name = rows[i].name,
                              .ifa_flags = rows[i].flags,
                              .ifa_addr = &addresses[i].any};
  }
  ck_assert(pcomm_interface_choose(all, "ib0") == &all[5]);
  ck_assert(!pcomm_interface_choose(all, "docker0"));
  static const size_t order[] = {4, 5, 3, 0};
  for (size_t i = 0; i < TEST_COUNT(order); i++) {
    ck_assert(pcomm_interface_choose(all, "") == &all[order[i]]);
    all[order[i]].ifa_flags = 0;
  }
  ck_assert(!pcomm_interface_choose(all, ""));
}

/* The id already names lo. */
TEST(a_rank_finds_the_interface_that_reaches_rank_0) {
  const pcomm_id id = test_id(MPI_COMM_WORLD);
  unsetenv("PCOMM_INTERFACE");
  OK(join(&id, test_rank, test_size, NULL));
  setenv("PCOMM_INTERFACE", "lo", 1);
  ck_assert_str_eq(context->interface, "lo");
  use_and_free();
}
