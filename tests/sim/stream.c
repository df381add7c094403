/* Simulated streams, events and capture. One lock guards them all. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/pause.h"
#include "sim/internal.h"
#include "support/harness.h"

enum { QUEUE = 128 };

typedef struct {
  sim_kernel *run;
  _Alignas(16) char arguments[SIM_ARGUMENT_BYTES];
} job;

/* It outlives its destruction, and its handle is used again, as CUDA's may be. */
struct CUstream_st {
  job queue[QUEUE];
  uint64_t enqueued, finished;
  pthread_cond_t work;
  bool alive;
  uint64_t id;
  struct device_graph *capture;
  size_t unjoined; /* 1 + its last node in the capture, until another stream waits for that */
  struct CUstream_st *next;
};

struct CUevent_st {
  pcomm_stream stream; /* NULL if never recorded */
  uint64_t position;   /* in the stream, or in the capture */
  uint64_t capture;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static pcomm_stream streams, legacy;
static uint64_t last_number;

/* One job in eight begins up to `most` microseconds late, as on a busy GPU. */
static void lag(unsigned long most) {
  const uint64_t chance = test_random(&(uint64_t){pcomm_now()});
  if (chance % 8 == 0) usleep((useconds_t)(chance / 8 % most));
}

static void *serve(void *argument) {
  pcomm_stream stream = argument;
  const char *setting = getenv("SIM_LAG");
  const unsigned long most_lag = setting ? strtoul(setting, NULL, 10) : 0;
  pthread_mutex_lock(&lock);
  for (;;) {
    while (stream->finished == stream->enqueued)
      pthread_cond_wait(&stream->work, &lock);
    job *next = &stream->queue[stream->finished % QUEUE];
    pthread_mutex_unlock(&lock);
    if (most_lag) lag(most_lag);
    next->run(next->arguments);
    pthread_mutex_lock(&lock);
    stream->finished++;
    pthread_cond_broadcast(&progress);
  }
  return NULL;
}

static pcomm_stream create(void) {
  pcomm_stream stream = streams;
  while (stream && (stream->alive || stream->finished < stream->enqueued))
    stream = stream->next;
  if (!stream) {
    pthread_t thread;
    stream = calloc(1, sizeof *stream);
    if (!stream || pthread_cond_init(&stream->work, NULL)) abort();
    if (pcomm_thread_start(&thread, serve, stream) != PCOMM_OK || pthread_detach(thread)) abort();
    stream->next = streams;
    streams = stream;
  }
  stream->alive = true;
  stream->id = ++last_number;
  return stream;
}

/* Takes the lock, and turns a handle into its stream. */
static pcomm_stream hold(pcomm_stream stream) {
  pthread_mutex_lock(&lock);
  if (!stream && !legacy) legacy = create();
  if (!stream) return legacy;
  if (stream->alive) return stream;
  pcomm_say("simulated GPU: a stream is used after it was destroyed");
  abort();
}

static pcomm_status release(pcomm_status status) {
  pthread_mutex_unlock(&lock);
  return status;
}

static void await(pcomm_stream stream, uint64_t position) {
  while (stream->finished < position)
    pthread_cond_wait(&progress, &lock);
}

static pcomm_status forbid(struct device_graph *capture, const char *what) {
  if (capture) capture->broken = true;
  return SIM_REFUSE("%s is not allowed during a capture", what);
}

static void capture_node(pcomm_stream stream, sim_node node) {
  struct device_graph *graph = stream->capture;
  sim_node *nodes = realloc(graph->nodes, (graph->count + 1) * sizeof *nodes);
  void *copy = malloc(node.bytes + 1);
  if (!nodes || !copy) abort();
  node.arguments = memcpy(copy, node.arguments, node.bytes);
  graph->nodes = nodes;
  nodes[graph->count++] = node;
  stream->unjoined = graph->count;
}

static void push(pcomm_stream stream, sim_node node) {
  /* A full launch queue blocks the host. */
  while (stream->enqueued - stream->finished == QUEUE)
    await(stream, stream->finished + QUEUE / 2);
  job *slot = &stream->queue[stream->enqueued++ % QUEUE];
  slot->run = node.run;
  memcpy(slot->arguments, node.arguments, node.bytes);
  pthread_cond_signal(&stream->work);
}

pcomm_status sim_enqueue(pcomm_stream stream, sim_node node) {
  if (node.bytes > SIM_ARGUMENT_BYTES) return SIM_REFUSE("%zu bytes of arguments", node.bytes);
  stream = hold(stream);
  stream->capture ? capture_node(stream, node) : push(stream, node);
  return release(PCOMM_OK);
}

pcomm_status sim_launch(pcomm_stream stream, sim_kernel *kernel, const void *arguments,
                        size_t bytes) {
  return sim_enqueue(stream, (sim_node){kernel, (void *)arguments, bytes, true});
}

void sim_stream_await(pcomm_stream stream) {
  stream = hold(stream);
  if (!stream->capture) await(stream, stream->enqueued);
  release(PCOMM_OK);
}

void sim_synchronize(void) {
  pthread_mutex_lock(&lock);
  for (pcomm_stream stream = streams; stream; stream = stream->next)
    await(stream, stream->enqueued);
  pthread_mutex_unlock(&lock);
}

pcomm_stream sim_stream_create(void) {
  sim_count_object(1);
  pthread_mutex_lock(&lock);
  pcomm_stream stream = create();
  pthread_mutex_unlock(&lock);
  return stream;
}

pcomm_status sim_stream_done(pcomm_stream stream, bool *done) {
  stream = hold(stream);
  *done = stream->finished == stream->enqueued;
  return release(stream->capture ? forbid(stream->capture, "querying a stream") : PCOMM_OK);
}

pcomm_status pcomm_cuda_stream_create(pcomm_stream *stream) {
  PCOMM_TRY(sim_call(__func__));
  *stream = sim_stream_create();
  return PCOMM_OK;
}

void pcomm_cuda_stream_destroy(pcomm_stream stream) {
  if (!stream) return;
  hold(stream)->alive = false;
  release(PCOMM_OK);
  sim_count_object(-1);
}

pcomm_status pcomm_cuda_stream_done(pcomm_stream stream, bool *done) {
  PCOMM_TRY(sim_chance(__func__));
  return sim_stream_done(stream, done);
}

pcomm_status pcomm_cuda_stream_id(pcomm_stream stream, uint64_t *id) {
  PCOMM_TRY(sim_call(__func__));
  stream = hold(stream);
  *id = stream->id;
  return release(stream->capture ? forbid(stream->capture, __func__) : PCOMM_OK);
}

bool pcomm_cuda_reenter(const pcomm_device *device, pcomm_stream stream, uint64_t id) {
  if (!stream || sim_device() != device->ordinal) return false;
  const bool same = hold(stream)->id == id;
  const pcomm_status status =
      release(stream->capture ? forbid(stream->capture, __func__) : PCOMM_OK);
  if (!same || status != PCOMM_OK) return false;
  sim_enter(device);
  return true;
}

/* Each device has only its primary context, and any stream will serve it. */
pcomm_status pcomm_cuda_stream_owner(const pcomm_device *device, pcomm_cuda_context before,
                                     pcomm_stream stream, pcomm_cuda_context *owner) {
  (void)device, (void)before, (void)stream;
  *owner = NULL;
  return sim_call(__func__);
}

pcomm_status pcomm_cuda_join(pcomm_cuda_context from_context, pcomm_stream from,
                             pcomm_cuda_context to_context, pcomm_stream to) {
  (void)from_context, (void)from, (void)to_context, (void)to;
  return SIM_REFUSE("%s", "there is no second context to join");
}

/* ---- Capture ---- */

pcomm_status pcomm_cuda_capture(pcomm_stream stream, uint64_t *capture) {
  PCOMM_TRY(sim_chance(__func__));
  *capture = 0;
  if (!stream) return PCOMM_OK;
  stream = hold(stream);
  if (stream->capture) *capture = stream->capture->number;
  return release(PCOMM_OK);
}

pcomm_status sim_outside_capture(const char *call) {
  pcomm_status status = PCOMM_OK;
  pthread_mutex_lock(&lock);
  for (pcomm_stream stream = streams; stream; stream = stream->next)
    if (stream->capture) status = forbid(stream->capture, call);
  return release(status);
}

void sim_capture_begin(pcomm_stream stream, struct device_graph *graph) {
  stream = hold(stream);
  graph->number = ++last_number;
  graph->broken = stream->capture || stream == legacy;
  stream->capture = graph;
  release(PCOMM_OK);
}

pcomm_status sim_capture_end(pcomm_stream origin, struct device_graph **graph) {
  origin = hold(origin);
  *graph = origin->capture;
  if (!*graph) return release(SIM_REFUSE("%s", "the stream is not being captured"));
  pcomm_status status = (*graph)->broken ? SIM_REFUSE("%s", "the capture was broken") : PCOMM_OK;
  for (pcomm_stream stream = streams; stream; stream = stream->next) {
    if (stream->capture != *graph) continue;
    if (stream != origin && stream->unjoined) status = SIM_REFUSE("%s", "a stream has not joined");
    stream->capture = NULL;
    stream->unjoined = 0;
  }
  return release(status);
}

/* ---- Events ---- */

pcomm_status pcomm_cuda_event_create(pcomm_event *event) {
  PCOMM_TRY(sim_call(__func__));
  if (!(*event = calloc(1, sizeof **event))) return PCOMM_NO_MEMORY();
  sim_count_object(1);
  return PCOMM_OK;
}

void pcomm_cuda_event_destroy(pcomm_event event) {
  if (event) sim_count_object(-1);
  free(event);
}

pcomm_status pcomm_cuda_event_record(pcomm_event event, pcomm_stream stream) {
  PCOMM_TRY(sim_call(__func__));
  stream = hold(stream);
  const struct device_graph *graph = stream->capture;
  *event = graph ? (struct CUevent_st){stream, graph->count, graph->number}
                 : (struct CUevent_st){stream, stream->enqueued, 0};
  return release(PCOMM_OK);
}

static void run_await(void *arguments) {
  const struct CUevent_st *event = arguments;
  pthread_mutex_lock(&lock);
  await(event->stream, event->position);
  pthread_mutex_unlock(&lock);
}

/* Waiting for a captured event draws a stream into the capture. */
static pcomm_status join(pcomm_event event, pcomm_stream stream) {
  struct device_graph *graph = event->stream->capture;
  if (!graph || graph->number != event->capture || stream == legacy ||
      (stream->capture && stream->capture != graph))
    return forbid(stream->capture, "a dependency from inside it to outside");
  stream->capture = graph;
  if (stream != event->stream && event->stream->unjoined <= event->position)
    event->stream->unjoined = 0;
  return PCOMM_OK;
}

pcomm_status pcomm_cuda_event_await(pcomm_event event, pcomm_stream stream) {
  PCOMM_TRY(sim_call(__func__));
  stream = hold(stream);
  if (!event->stream) return release(PCOMM_OK);
  if (event->capture || stream->capture) return release(join(event, stream));
  push(stream, (sim_node){run_await, event, sizeof *event, false});
  return release(PCOMM_OK);
}

pcomm_status pcomm_cuda_event_done(pcomm_event event, bool *done) {
  PCOMM_TRY(sim_call(__func__));
  pthread_mutex_lock(&lock);
  if (event->capture) return release(forbid(event->stream->capture, "querying a captured event"));
  *done = !event->stream || event->stream->finished >= event->position;
  return release(PCOMM_OK);
}

/* ---- Gates ---- */

static void run_mark(void *arguments) {
  pcomm_store_release(*(uint64_t **)arguments, 1);
}

static void run_gate(void *arguments) {
  while (!pcomm_load_acquire(&(*(pcomm_gate **)arguments)->open))
    sched_yield();
}

pcomm_status pcomm_cuda_gate(uint64_t *mark, pcomm_gate *const *gates, size_t count,
                             pcomm_stream stream) {
  PCOMM_TRY(sim_call(__func__));
  PCOMM_TRY(sim_enqueue(stream, (sim_node){run_mark, &mark, sizeof mark, false}));
  for (size_t i = 0; i < count; i++)
    PCOMM_TRY(sim_enqueue(stream, (sim_node){run_gate, (void *)&gates[i], sizeof *gates, false}));
  return PCOMM_OK;
}
