#include "bootstrap/tcp/hub.h"

#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/pause.h"

/* Who is missing changes with most arrivals, so the ranks are told only this often. */
#define ANNOUNCE_EVERY_MS 20

typedef struct {
  pcomm_socket socket;
  bool joined, left;
} member;

struct pcomm_hub {
  pcomm_rendezvous rendezvous;
  int listener; /* -1 once all have joined */
  int size;
  int missing;          /* the lowest rank that has not joined, or `size` */
  uint64_t announce_at; /* 0 unless some rank has yet to be told */
  member *members;
  struct pollfd *polls; /* the members, the callers and the listener */
  pcomm_socket callers[PCOMM_HUB_CALLERS];
  size_t calls;              /* so far */
  pcomm_saved_error failure; /* the first */
  pthread_t thread;
  bool running;
};

/* ---- Leaving ---- */

static void send_left(const pcomm_hub *hub, pcomm_socket *to, int rank, bool with_failure) {
  pcomm_frame frame = {.kind = PCOMM_FRAME_LEFT, .peer = rank};
  if (with_failure) {
    frame.tag = (int32_t)hub->failure.status;
    frame.bytes = (uint32_t)strlen(hub->failure.text);
  }
  pcomm_socket_queue(to, frame, hub->failure.text);
}

/* Says that `rank`, or -1 for none, has left; a failure's text is the last error. While all is well
 * only rank 0 and the rank itself need to know. */
static void report(pcomm_hub *hub, int rank, pcomm_status status) {
  const bool first = status != PCOMM_OK && hub->failure.status == PCOMM_OK;
  if (first) pcomm_error_save(&hub->failure, status);
  if (rank >= 0) hub->members[rank].left = true;
  for (int to = 0; to < hub->size; to++)
    if (hub->failure.status != PCOMM_OK || to == 0 || to == rank)
      send_left(hub, &hub->members[to].socket, rank, first);
}

static void drop(pcomm_hub *hub, int rank) {
  pcomm_socket_close(&hub->members[rank].socket);
  if (hub->members[rank].left) return;
  report(hub, rank,
         PCOMM_FAIL(PCOMM_ERR_TIMEOUT,
                    "rank %d has died, been cut off, or ended without freeing the context", rank));
}

/* ---- Joining ---- */

static void stop_listening(pcomm_hub *hub) {
  if (hub->listener < 0) return;
  (void)shutdown(hub->listener, SHUT_RDWR); /* a forked child may hold it too */
  (void)close(hub->listener);
  hub->listener = -1;
  for (size_t i = 0; i < PCOMM_HUB_CALLERS; i++)
    pcomm_socket_close(&hub->callers[i]);
}

static void admit(pcomm_hub *hub, int rank) {
  hub->members[rank].joined = true;
  while (hub->missing < hub->size && hub->members[hub->missing].joined)
    hub->missing++;
  if (!hub->announce_at) hub->announce_at = pcomm_now() + ANNOUNCE_EVERY_MS * UINT64_C(1000000);
}

static void announce(pcomm_hub *hub) {
  const bool complete = hub->missing == hub->size;
  const pcomm_frame frame = {.kind = PCOMM_FRAME_MISSING, .peer = complete ? -1 : hub->missing};
  if (complete) stop_listening(hub);
  for (int rank = 0; rank < hub->size; rank++)
    pcomm_socket_queue(&hub->members[rank].socket, frame, NULL);
  hub->announce_at = 0;
}

static pcomm_status check_hello(const pcomm_hub *hub, const pcomm_hello *hello) {
  if (hello->version != PCOMM_VERSION)
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "the ranks run different versions of pcomm, %d and %d",
                      PCOMM_VERSION, hello->version);
  if (hello->size != hub->size || hello->rank < 0 || hello->rank >= hub->size)
    return PCOMM_FAIL(PCOMM_ERR_MATCH, "rank %d gives the context's size as %d, but rank 0 as %d",
                      hello->rank, hello->size, hub->size);
  if (hub->members[hello->rank].joined)
    return PCOMM_FAIL(PCOMM_ERR_MATCH, "two processes have joined as rank %d", hello->rank);
  return PCOMM_OK;
}

/* Queues the answer to a caller's first frame. Returns its rank, or -1 if it may not stay. */
static int answer(pcomm_hub *hub, pcomm_socket *caller) {
  pcomm_hello hello;
  memcpy(&hello, caller->in.data, sizeof hello);
  if (caller->in.frame.kind != PCOMM_FRAME_HELLO || caller->in.frame.bytes < sizeof hello ||
      !pcomm_secret_matches(hello.password, hub->rendezvous.password)) {
    pcomm_socket_queue(caller, (pcomm_frame){.kind = PCOMM_FRAME_REFUSED}, NULL);
    return -1;
  }
  pcomm_socket_queue(caller,
                     (pcomm_frame){.kind = PCOMM_FRAME_WELCOME, .bytes = PCOMM_SECRET_DIGITS},
                     hub->rendezvous.answer);
  const pcomm_status status = check_hello(hub, &hello);
  if (status != PCOMM_OK) report(hub, -1, status);
  if (hub->failure.status == PCOMM_OK) return hello.rank;
  send_left(hub, caller, -1, true);
  return -1;
}

static void hear_caller(pcomm_hub *hub, pcomm_socket *caller) {
  const bool has_spoken = pcomm_socket_read(caller);
  const int rank = has_spoken ? answer(hub, caller) : -1;
  if (rank >= 0) {
    hub->members[rank].socket = *caller;
    *caller = (pcomm_socket){0};
    admit(hub, rank);
  } else if (has_spoken || caller->error) {
    pcomm_socket_flush(caller);
    pcomm_socket_close(caller);
  }
}

/* False if there was none. A rank that is driven out calls again. */
static bool drive_out_caller(pcomm_hub *hub) {
  for (size_t i = 0; i < PCOMM_HUB_CALLERS; i++) {
    pcomm_socket *caller = &hub->callers[(hub->calls + i) % PCOMM_HUB_CALLERS];
    if (!caller->open) continue;
    pcomm_socket_close(caller);
    return true;
  }
  return false;
}

/* The other errors of accept4 are the caller's own. */
static void accept_caller(pcomm_hub *hub) {
  const int descriptor = accept4(hub->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
  const int error = errno;
  if (descriptor >= 0) {
    pcomm_socket *caller = &hub->callers[hub->calls++ % PCOMM_HUB_CALLERS];
    pcomm_socket_close(caller);
    pcomm_socket_open(caller, descriptor);
    hear_caller(hub, caller);
  } else if ((error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS) &&
             !drive_out_caller(hub)) {
    const pcomm_status status = PCOMM_FAIL_ERRNO(error, "accept");
    report(hub, -1,
           PCOMM_FAIL(status, "rank 0 needs a descriptor for each rank (see `ulimit -n`), but %s",
                      pcomm_error_text()));
    stop_listening(hub);
  }
}

/* ---- The thread ---- */

static void hear_member(pcomm_hub *hub, int rank) {
  pcomm_socket *from = &hub->members[rank].socket;
  while (pcomm_socket_read(from)) {
    pcomm_frame frame = from->in.frame;
    const int to = frame.peer;
    frame.peer = rank;
    if (frame.kind == PCOMM_FRAME_LEFT)
      report(hub, rank,
             PCOMM_FAIL((pcomm_status)frame.tag, "rank %d has failed: %s", rank, from->in.data));
    else if (to >= 0 && to < hub->size)
      pcomm_socket_queue(&hub->members[to].socket, frame, from->in.data);
  }
}

/* Rank 0 comes last: once it has heard of a failure, its process may end. */
static void flush_members(pcomm_hub *hub) {
  for (int rank = hub->size; rank-- > 0;)
    if (hub->members[rank].socket.error) drop(hub, rank);
  for (int rank = hub->size; rank-- > 0;)
    pcomm_socket_flush(&hub->members[rank].socket);
}

static struct pollfd poll_for(const pcomm_socket *socket) {
  return (struct pollfd){.fd = socket->open ? socket->descriptor : -1,
                         .events = socket->out.count || socket->error ? POLLIN | POLLOUT : POLLIN};
}

/* False if the hub cannot go on. */
static bool take_turn(pcomm_hub *hub) {
  struct pollfd *callers = hub->polls + hub->size, *listener = callers + PCOMM_HUB_CALLERS;
  if (hub->announce_at && (hub->missing == hub->size || pcomm_now() >= hub->announce_at))
    announce(hub);
  flush_members(hub);
  if (!hub->members[0].socket.open) return false;
  for (int rank = 0; rank < hub->size; rank++)
    hub->polls[rank] = poll_for(&hub->members[rank].socket);
  for (size_t i = 0; i < PCOMM_HUB_CALLERS; i++)
    callers[i] = poll_for(&hub->callers[i]);
  *listener = (struct pollfd){.fd = hub->listener, .events = POLLIN};
  if (poll(hub->polls, (nfds_t)(listener + 1 - hub->polls),
           hub->announce_at ? ANNOUNCE_EVERY_MS : -1) < 0)
    return errno == EINTR;
  for (int rank = 0; rank < hub->size; rank++)
    if (hub->polls[rank].revents) hear_member(hub, rank);
  for (size_t i = 0; i < PCOMM_HUB_CALLERS; i++)
    if (callers[i].revents) hear_caller(hub, &hub->callers[i]);
  if (listener->revents && hub->missing < hub->size) accept_caller(hub);
  return true;
}

static void close_all(pcomm_hub *hub) {
  stop_listening(hub);
  for (int rank = 0; hub->members && rank < hub->size; rank++)
    pcomm_socket_close(&hub->members[rank].socket);
}

static void *run(void *hub) {
  while (take_turn(hub))
    continue;
  close_all(hub);
  return NULL;
}

static pcomm_status check_limit(int size) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit)) return PCOMM_FAIL_ERRNO(errno, "getrlimit");
  if ((rlim_t)size + PCOMM_HUB_CALLERS < limit.rlim_cur) return PCOMM_OK;
  return PCOMM_FAIL(
      PCOMM_ERR_UNSUPPORTED,
      "rank 0 needs a descriptor for each of %d ranks and %d more, but `ulimit -n` is "
      "%ju",
      size, PCOMM_HUB_CALLERS + 1, (uintmax_t)limit.rlim_cur);
}

pcomm_status pcomm_hub_start(const pcomm_rendezvous *rendezvous, int listener, int size,
                             pcomm_socket *own, pcomm_hub **hub) {
  int pair[2];
  pcomm_hub *self = *hub = calloc(1, sizeof *self);
  if (!self) {
    (void)close(listener);
    return PCOMM_NO_MEMORY();
  }
  self->rendezvous = *rendezvous;
  self->listener = listener;
  self->size = size;
  PCOMM_TRY(check_limit(size));
  PCOMM_TRY(PCOMM_ALLOC(self->members, (size_t)size));
  PCOMM_TRY(PCOMM_ALLOC(self->polls, (size_t)size + PCOMM_HUB_CALLERS + 1));
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair))
    return PCOMM_FAIL_ERRNO(errno, "socketpair");
  pcomm_socket_open(own, pair[0]);
  pcomm_socket_open(&self->members[0].socket, pair[1]);
  admit(self, 0);
  PCOMM_TRY(pcomm_thread_start(&self->thread, run, self));
  self->running = true;
  return PCOMM_OK;
}

void pcomm_hub_free(pcomm_hub *hub) {
  if (!hub) return;
  if (hub->running) (void)pthread_join(hub->thread, NULL); /* fails only when misused */
  close_all(hub);
  free(hub->members);
  free(hub->polls);
  free(hub);
}
