/* TCP as the bootstrap's carrier, through rank 0's hub. With no launcher, nothing else would end a
 * job that has lost a rank. So a thread listens to the hub at all times, and fails the context. */
#include "bootstrap/carrier.h"

#include <poll.h>
#include <sys/queue.h>

#include "base/pause.h"
#include "bootstrap/nodes.h"
#include "bootstrap/tcp/hub.h"
#include "bootstrap/tcp/presence.h"

/* A busy hub may hang up on a caller that it has not yet heard. */
#define MOST_CALLS 50
#define CALL_AGAIN_MS 100

typedef struct message {
  TAILQ_ENTRY(message) list;
  pcomm_frame frame;
  char data[];
} message;

typedef struct pcomm_tcp {
  pcomm_hub *hub; /* rank 0's */
  pcomm_presence presence;
  pthread_t thread;
  bool listening;       /* the thread has been started */
  atomic_int missing;   /* as the hub last said */
  pthread_mutex_t lock; /* for the rest; it fails only when misused */
  pcomm_socket socket;
  TAILQ_HEAD(, message) arrived;
  struct {
    enum { DONE, AWAITS_MESSAGE, AWAITS_RECEIPT } state;
    int peer, tag;
  } transfers[PCOMM_TRANSFERS];
  bool leaving;
  bool *left;    /* for each rank */
  int remaining; /* the ranks that have not left */
} pcomm_tcp;

static pcomm_tcp *lock(const pcomm_context *context) {
  pcomm_tcp *self = context->bootstrap->tcp;
  (void)pthread_mutex_lock(&self->lock);
  return self;
}

static void unlock(pcomm_tcp *self) {
  (void)pthread_mutex_unlock(&self->lock);
}

/* ---- Hearing from the hub ---- */

static void keep_message(pcomm_tcp *self) {
  const pcomm_frame *frame = &self->socket.in.frame;
  message *kept = malloc(sizeof *kept + frame->bytes);
  if (!kept) {
    self->socket.error = ENOMEM;
    return;
  }
  kept->frame = *frame;
  memcpy(kept->data, self->socket.in.data, frame->bytes);
  TAILQ_INSERT_TAIL(&self->arrived, kept, list);
}

static void note_departure(pcomm_context *context, pcomm_tcp *self) {
  const pcomm_frame *frame = &self->socket.in.frame;
  if (frame->tag != PCOMM_OK && !self->leaving)
    (void)pcomm_context_fail(context,
                             PCOMM_FAIL((pcomm_status)frame->tag, "%s", self->socket.in.data));
  if (frame->peer < 0 || frame->peer >= context->size) return;
  self->left[frame->peer] = true;
  self->remaining--;
}

/* Moves what it can, both ways. False once the connection is lost. */
static bool pump(pcomm_context *context, pcomm_tcp *self) {
  const pcomm_frame *frame = &self->socket.in.frame;
  pcomm_socket_flush(&self->socket);
  while (pcomm_socket_read(&self->socket)) {
    if (frame->kind == PCOMM_FRAME_MESSAGE) keep_message(self);
    if (frame->kind == PCOMM_FRAME_LEFT) note_departure(context, self);
    if (frame->kind == PCOMM_FRAME_MISSING) self->missing = frame->peer;
    if (frame->kind == PCOMM_FRAME_RECEIPT && (uint32_t)frame->transfer < PCOMM_TRANSFERS)
      self->transfers[frame->transfer].state = DONE;
  }
  if (!self->socket.error || self->leaving) return !self->socket.error;
  const pcomm_status status =
      self->socket.error == ENOMEM
          ? PCOMM_NO_MEMORY()
          : PCOMM_FAIL(PCOMM_ERR_TIMEOUT,
                       "rank 0 has died, been cut off, or ended without freeing the context");
  (void)pcomm_context_fail(context, status);
  return false;
}

static void *listen_to_hub(void *context) {
  struct pollfd input = {((pcomm_context *)context)->bootstrap->tcp->socket.descriptor, POLLIN, 0};
  for (bool connected = true; connected;) {
    (void)poll(&input, 1, -1); /* reading finds out what there is */
    pcomm_tcp *self = lock(context);
    connected = pump(context, self);
    unlock(self);
  }
  return NULL;
}

/* ---- Transfers. A lost connection fails the context, which ends the wait for them. ---- */

/* `peer` is -1 for any. */
static message *find(pcomm_tcp *self, int peer, int tag) {
  message *one = TAILQ_FIRST(&self->arrived);
  while (one && (one->frame.tag != tag || (peer >= 0 && one->frame.peer != peer)))
    one = TAILQ_NEXT(one, list);
  return one;
}

static pcomm_status send_message(pcomm_context *context, int transfer, int peer, int tag,
                                 size_t bytes, bool synchronous) {
  const pcomm_frame frame = {PCOMM_FRAME_MESSAGE, peer, tag, synchronous ? transfer : -1,
                             (uint32_t)bytes};
  pcomm_tcp *self = lock(context);
  self->transfers[transfer].state = synchronous ? AWAITS_RECEIPT : DONE;
  pcomm_socket_queue(&self->socket, frame, context->bootstrap->buffers[transfer]);
  unlock(self);
  return PCOMM_OK;
}

static pcomm_status receive(pcomm_context *context, int transfer, int peer, int tag) {
  pcomm_tcp *self = lock(context);
  self->transfers[transfer].state = AWAITS_MESSAGE;
  self->transfers[transfer].peer = peer;
  self->transfers[transfer].tag = tag;
  unlock(self);
  return PCOMM_OK;
}

static pcomm_status probe(pcomm_context *context, int tag, int *peer, size_t *bytes) {
  pcomm_tcp *self = lock(context);
  const message *found = find(self, -1, tag);
  *peer = found ? found->frame.peer : -1;
  *bytes = found ? found->frame.bytes : 0;
  unlock(self);
  return PCOMM_OK;
}

static void deliver(pcomm_tcp *self, int transfer, void *buffer) {
  message *found = find(self, self->transfers[transfer].peer, self->transfers[transfer].tag);
  if (!found) return;
  const pcomm_frame receipt = {
      .kind = PCOMM_FRAME_RECEIPT, .peer = found->frame.peer, .transfer = found->frame.transfer};
  if (receipt.transfer >= 0) pcomm_socket_queue(&self->socket, receipt, NULL);
  pcomm_socket_flush(&self->socket);
  memcpy(buffer, found->data, found->frame.bytes);
  TAILQ_REMOVE(&self->arrived, found, list);
  free(found);
  self->transfers[transfer].state = DONE;
}

/* Nothing is done while output is queued, since the next call that writes it may be far off. */
static pcomm_status test(pcomm_context *context, int transfer, bool *done) {
  pcomm_tcp *self = lock(context);
  (void)pump(context, self);
  if (self->transfers[transfer].state == AWAITS_MESSAGE)
    deliver(self, transfer, context->bootstrap->buffers[transfer]);
  *done = self->transfers[transfer].state == DONE && !self->socket.out.count;
  unlock(self);
  return PCOMM_OK;
}

/* ---- Leaving ---- */

/* The hub answers once it has told the others. While all is well, rank 0 waits for them too: their
 * last messages may have yet to pass through its hub. */
static bool may_go(pcomm_context *context, bool failed) {
  pcomm_tcp *self = lock(context);
  const bool may = !pump(context, self) ||
                   (context->rank == 0 && !failed ? !self->remaining : self->left[context->rank]);
  unlock(self);
  return may;
}

static void depart(pcomm_context *context) {
  if (!context->bootstrap->tcp) return;
  const pcomm_status status = pcomm_context_status(context);
  const char *text = status == PCOMM_OK ? "" : pcomm_error_text();
  pcomm_tcp *self = lock(context);
  pcomm_presence_end(&self->presence);
  self->leaving = true;
  pcomm_socket_queue(&self->socket,
                     (pcomm_frame){.kind = PCOMM_FRAME_LEFT,
                                   .tag = (int32_t)status,
                                   .bytes = (uint32_t)strlen(text)},
                     text);
  pcomm_socket_flush(&self->socket);
  unlock(self);
  pcomm_grace grace = pcomm_grace_begin(context);
  grace.waiter.cause.peer = context->rank ? 0 : -1;
  while (self->listening && !may_go(context, status != PCOMM_OK) &&
         (status == PCOMM_OK ? pcomm_keep_waiting(&grace.waiter) : pcomm_grace_lasts(&grace)))
    continue;
}

static bool node_has_departed(pcomm_context *context) {
  const pcomm_ranks *node = &context->nodes->node;
  pcomm_tcp *self = lock(context);
  bool all = true;
  for (size_t i = 0; i < node->count; i++)
    all &= node->at[i] == context->rank ||
           pcomm_presence_has_ended(&self->presence, node->at[i], self->left[node->at[i]]);
  unlock(self);
  return all;
}

/* After a failure, ranks learn through the hub when they may free memory that they have shared. */
static bool hub_is_needed(pcomm_context *context) {
  pcomm_tcp *self = lock(context);
  const bool needed = self->hub && context->nodes && self->remaining && !self->socket.error;
  unlock(self);
  return needed;
}

static bool close_carrier(pcomm_context *context) {
  pcomm_tcp *self = context->bootstrap->tcp;
  if (!self) return true;
  if (hub_is_needed(context)) return false;
  if (self->listening) {
    (void)shutdown(self->socket.descriptor,
                   SHUT_RDWR);              /* if it fails, the input has ended anyway */
    (void)pthread_join(self->thread, NULL); /* fails only when misused */
  }
  pcomm_socket_close(&self->socket);
  pcomm_hub_free(self->hub);
  for (message *one = TAILQ_FIRST(&self->arrived), *next; one; one = next) {
    next = TAILQ_NEXT(one, list);
    free(one);
  }
  pcomm_presence_free(&self->presence);
  free(self->left);
  free(self);
  return true;
}

static const pcomm_carrier carrier = {send_message, receive,           probe,        test,
                                      depart,       node_has_departed, close_carrier};

/* ---- Joining ---- */

/* Unless a setting names one, the interface that reaches rank 0 serves the rounds too. */
static pcomm_status find_interface(pcomm_context *context, int socket) {
  memcpy(context->interface, context->settings.interface, sizeof context->interface);
  return context->interface[0] ? PCOMM_OK : pcomm_interface_of(socket, context->interface);
}

static pcomm_status host(pcomm_context *context, const pcomm_rendezvous *rendezvous) {
  pcomm_tcp *self = context->bootstrap->tcp;
  int listener;
  PCOMM_TRY(pcomm_id_claim(rendezvous, &listener));
  pcomm_saved_error found;
  pcomm_error_save(&found, find_interface(context, listener));
  PCOMM_TRY(pcomm_hub_start(rendezvous, listener, context->size, &self->socket, &self->hub));
  return pcomm_error_restore(&found);
}

/* Returns with the hub's first frame, or with the socket's error. */
static pcomm_status call(pcomm_context *context, const pcomm_rendezvous *rendezvous,
                         pcomm_waiter *waiter) {
  pcomm_socket *line = &context->bootstrap->tcp->socket;
  pcomm_hello hello = {.version = PCOMM_VERSION, .rank = context->rank, .size = context->size};
  memcpy(hello.password, rendezvous->password, sizeof hello.password);
  pcomm_socket_close(line);
  const pcomm_ip_address *to = &rendezvous->address;
  const int descriptor = socket(to->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (descriptor < 0) return PCOMM_FAIL_ERRNO(errno, "socket");
  pcomm_socket_open(line, descriptor);
  if (connect(descriptor, &to->any, sizeof *to) && errno != EINPROGRESS) line->error = errno;
  pcomm_socket_queue(line, (pcomm_frame){.kind = PCOMM_FRAME_HELLO, .bytes = sizeof hello}, &hello);
  for (;;) {
    pcomm_socket_flush(line);
    if (pcomm_socket_read(line) || line->error) return PCOMM_OK;
    if (!pcomm_keep_waiting(waiter)) return pcomm_gave_up(context);
    (void)poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, 1); /* only a pause */
  }
}

static pcomm_status check_welcome(const pcomm_context *context,
                                  const pcomm_rendezvous *rendezvous) {
  const pcomm_socket *line = &context->bootstrap->tcp->socket;
  if (!line->error && line->in.frame.kind == PCOMM_FRAME_WELCOME &&
      pcomm_secret_matches(line->in.data, rendezvous->answer))
    return PCOMM_OK;
  if (!line->error || line->error == ECONNREFUSED || line->error == EPROTO)
    return PCOMM_FAIL(PCOMM_ERR_ARG,
                      "rank %d finds no rank 0 with this id at %s: the id has been used, or the "
                      "process that made it has failed or ended",
                      context->rank, rendezvous->name);
  pcomm_error_set_errno(line->error, "connect");
  return PCOMM_FAIL(PCOMM_ERR_SYSTEM,
                    "rank %d cannot reach rank 0 at %s (%s); on rank 0, set PCOMM_INTERFACE to a "
                    "network that all ranks are on",
                    context->rank, rendezvous->name, pcomm_error_text());
}

static pcomm_status visit(pcomm_context *context, const pcomm_rendezvous *rendezvous,
                          pcomm_waiter *waiter) {
  pcomm_socket *line = &context->bootstrap->tcp->socket;
  PCOMM_TRY(call(context, rendezvous, waiter));
  for (int calls = 1; calls < MOST_CALLS && line->error == ECONNRESET; calls++) {
    (void)poll(NULL, 0, CALL_AGAIN_MS); /* only a pause */
    if (!pcomm_keep_waiting(waiter)) return pcomm_gave_up(context);
    PCOMM_TRY(call(context, rendezvous, waiter));
  }
  const pcomm_status status = check_welcome(context, rendezvous);
  if (status == PCOMM_OK) return find_interface(context, line->descriptor);
  pcomm_socket_close(line);
  return status;
}

static pcomm_status join(pcomm_context *context, const pcomm_rendezvous *rendezvous) {
  PCOMM_TRY(PCOMM_ALLOC(context->bootstrap->tcp, 1));
  pcomm_tcp *self = context->bootstrap->tcp;
  self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  TAILQ_INIT(&self->arrived);
  self->remaining = context->size;
  pcomm_waiter waiter = pcomm_host_waiter(context, PCOMM_AWAIT_SETUP, 0, 0);
  waiter.cause.peer = 0;
  PCOMM_TRY(context->rank ? visit(context, rendezvous, &waiter) : host(context, rendezvous));
  PCOMM_TRY(PCOMM_ALLOC(self->left, (size_t)context->size));
  PCOMM_TRY(pcomm_thread_start(&self->thread, listen_to_hub, context));
  self->listening = true;
  for (int missing; (missing = self->missing) >= 0;) {
    waiter.cause.peer = missing ? missing : -1;
    if (!pcomm_keep_waiting(&waiter)) return pcomm_gave_up(context);
    (void)poll(NULL, 0, 1); /* only a pause */
  }
  return PCOMM_OK;
}

pcomm_status pcomm_bootstrap_open_tcp(pcomm_context *context, pcomm_bootstrap *bootstrap,
                                      const pcomm_rendezvous *rendezvous) {
  pcomm_bootstrap_open(context, bootstrap, &carrier);
  context->monitor.rank = context->rank;
  context->tag_limit = INT32_MAX;
  context->crowded = true; /* until the ranks are counted; each pause then looks at the clock */
  pcomm_status status = PCOMM_MPI(MPI_Query_thread, &context->thread_level);
  if (status == PCOMM_OK) status = join(context, rendezvous);
  return status == PCOMM_OK ? status : pcomm_context_fail(context, status);
}

pcomm_status pcomm_bootstrap_watch_node(pcomm_context *context) {
  return pcomm_presence_open(context, &context->bootstrap->tcp->presence);
}
