#include "channel/channel.h"

pcomm_status pcomm_record_begin(pcomm_channel *channel, const char *call, pcomm_mark *mark) {
  if (!channel) return PCOMM_FAIL(PCOMM_ERR_ARG, "%s: channel is NULL", call);
  PCOMM_TRY(pcomm_context_status(channel->info.context));
  PCOMM_TRY(pcomm_mpi_alive());
  if (channel->state != PCOMM_CHANNEL_RECORDING)
    return PCOMM_FAIL(PCOMM_ERR_STATE, "%s: %s", call,
                      channel->state == PCOMM_CHANNEL_COMMITTED
                          ? "the channel has already been committed"
                          : "the channel's commit failed, so it can only be freed");
  *mark = (pcomm_mark){channel->messages.count, channel->claims.count,   channel->scratch.count,
                       channel->tasks.count,    channel->schedule.count, channel->memory};
  return PCOMM_OK;
}

void pcomm_record_discard(pcomm_channel *channel, pcomm_mark mark) {
  while (channel->messages.count > mark.messages)
    pcomm_layout_discard(&channel->messages.at[--channel->messages.count].buffer.layout);
  while (channel->claims.count > mark.claims)
    pcomm_layout_free(&channel->claims.at[--channel->claims.count].layout);
  while (channel->tasks.count > mark.tasks) {
    pcomm_task *task = channel->tasks.at[--channel->tasks.count];
    task->release(task);
  }
  channel->scratch.count = mark.scratch;
  channel->schedule.count = mark.schedule;
  channel->memory = mark.memory;
}

pcomm_status pcomm_record_end(pcomm_channel *channel, pcomm_mark mark, pcomm_status status) {
  if (status != PCOMM_OK) pcomm_record_discard(channel, mark);
  return status;
}

pcomm_status pcomm_record_locate(pcomm_channel *channel, pcomm_buffer *buffer) {
  PCOMM_TRY(pcomm_movable_find(channel, buffer));
  return buffer->layout.bytes ? pcomm_locate(buffer, &channel->memory, NULL) : PCOMM_OK;
}

static pcomm_status check_strides(const pcomm_message *message) {
  const pcomm_buffer *buffer = &message->buffer;
  for (int d = 0; d < buffer->shape.rank && buffer->layout.bytes && !message->is_send; d++)
    if (!buffer->shape.stride[d])
      return PCOMM_FAIL(PCOMM_ERR_ARG, "the view has a stride of 0, which only a send may have");
  return PCOMM_OK;
}

pcomm_status pcomm_record_message(pcomm_channel *channel, pcomm_message *message) {
  pcomm_buffer *buffer = &message->buffer;
  pcomm_status status = check_strides(message);
  pcomm_memory_kind kind = PCOMM_MEMORY_PAGEABLE;
  if (message->scratch || message->is_slot || !pcomm_has_peer(message) || !buffer->layout.bytes)
    buffer->movable = 0;
  else if (status == PCOMM_OK)
    status = pcomm_movable_find(channel, buffer);
  if (message->scratch)
    buffer->space = channel->scratch.at[message->scratch - 1].space;
  else if (status == PCOMM_OK && pcomm_has_peer(message) && buffer->layout.bytes &&
           !message->is_slot)
    status = pcomm_locate(buffer, &channel->memory, &kind);
  /* Managed pages could be pinned now, and then move to the GPU. */
  message->pinnable = kind != PCOMM_MEMORY_MANAGED;
  /* Commit chooses a side for an empty message. */
  const bool works = message->counted || (buffer->layout.bytes && pcomm_has_peer(message));
  message->side = !works                                ? PCOMM_SIDE_NOWHERE
                  : buffer->space == PCOMM_SPACE_DEVICE ? PCOMM_SIDE_DEVICE
                                                        : PCOMM_SIDE_HOST;
  /* Messages are large to move, so a channel that outgrows a few gets room for a halo's. */
  if (status == PCOMM_OK && channel->messages.count == 4)
    status = PCOMM_RESERVE(channel->messages, 48);
  if (status == PCOMM_OK) status = PCOMM_APPEND(channel->messages, *message);
  if (status != PCOMM_OK) pcomm_layout_free(&buffer->layout);
  return status;
}

pcomm_status pcomm_record_claim(pcomm_channel *channel, pcomm_buffer *buffer, pcomm_use use,
                                const char *what) {
  pcomm_status status =
      PCOMM_APPEND(channel->claims, (pcomm_claim){buffer->layout, use, what, buffer->movable});
  if (status != PCOMM_OK) pcomm_layout_free(&buffer->layout);
  return status;
}

pcomm_status pcomm_record_scratch(pcomm_channel *channel, pcomm_space space, uint64_t bytes,
                                  uint32_t *number) {
  PCOMM_TRY(PCOMM_APPEND(channel->scratch, (pcomm_scratch){.space = space, .bytes = bytes}));
  *number = (uint32_t)channel->scratch.count;
  return PCOMM_OK;
}

uint32_t pcomm_record_new_group(const pcomm_channel *channel) {
  return (uint32_t)channel->messages.count + 1;
}

uint32_t pcomm_record_next_step(const pcomm_channel *channel) {
  return PCOMM_SHARED_STEPS + (uint32_t)channel->schedule.count;
}

pcomm_status pcomm_record_schedule(pcomm_channel *channel, uint32_t step) {
  return PCOMM_APPEND(channel->schedule, step);
}

pcomm_status pcomm_record_task(pcomm_channel *channel, pcomm_task *task) {
  pcomm_status status = PCOMM_APPEND(channel->tasks, task);
  if (status != PCOMM_OK) task->release(task);
  return status;
}

/* Records a message whose buffer is set. */
static pcomm_status record(pcomm_channel *channel, MPI_Op op, pcomm_message *message) {
  pcomm_op combining = PCOMM_OP_NONE;
  pcomm_status status =
      op == MPI_OP_NULL ? PCOMM_OK : pcomm_op_from_mpi(op, message->buffer.element, &combining);
  message->op = (uint8_t)combining;
  if (status == PCOMM_OK) return pcomm_record_message(channel, message);
  pcomm_layout_free(&message->buffer.layout);
  return status;
}

pcomm_status pcomm_record_view(pcomm_channel *channel, const pcomm_view *view, MPI_Op op,
                               pcomm_message *message) {
  const uint8_t movable = message->buffer.movable;
  PCOMM_TRY(pcomm_buffer_from_view(view, &message->buffer));
  message->buffer.movable = movable;
  return record(channel, op, message);
}

/* ---- The tagged init calls ---- */

typedef struct {
  const char *call;
  bool is_send, accumulates, has_view, is_slot, counted;
  const size_t *counter;
  pcomm_space space; /* a slot's */
  const pcomm_view *view;
  const void *data;
  size_t count;
  MPI_Datatype type;
  MPI_Op op;
  int peer, tag;
} request;

static pcomm_status check_envelope(const pcomm_context *context, const request *asked) {
  const int limit = context->tag_limit;
  if (asked->peer == MPI_ANY_SOURCE || asked->tag == MPI_ANY_TAG)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "%s is a wildcard, but a channel is matched once, for good",
                      asked->peer == MPI_ANY_SOURCE ? "MPI_ANY_SOURCE" : "MPI_ANY_TAG");
  if (asked->peer != MPI_PROC_NULL && (asked->peer < 0 || asked->peer >= context->size))
    return PCOMM_FAIL(PCOMM_ERR_ARG, "there is no rank %d: the context has %d", asked->peer,
                      context->size);
  if (asked->tag < 0 || asked->tag > limit)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "tag %d is outside 0 to %d", asked->tag, limit);
  if (asked->accumulates && asked->op == MPI_OP_NULL)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "the operation is MPI_OP_NULL");
  return PCOMM_OK;
}

static pcomm_status record_request(pcomm_channel *channel, const request *asked) {
  PCOMM_TRY(check_envelope(channel->info.context, asked));
  pcomm_message message = {.is_send = asked->is_send, .peer = asked->peer, .tag = asked->tag};
  MPI_Op op = asked->accumulates ? asked->op : MPI_OP_NULL;
  if (asked->has_view) return pcomm_record_view(channel, asked->view, op, &message);
  message.is_slot = asked->is_slot;
  PCOMM_TRY(
      asked->is_slot
          ? pcomm_slot_describe(channel, asked->count, asked->type, asked->space, &message.buffer)
          : pcomm_buffer_from_type(asked->data, asked->count, asked->type, &message.buffer));
  const pcomm_status status =
      asked->counted
          ? pcomm_count_describe(channel, asked->counter, asked->count, asked->type, &message)
          : PCOMM_OK;
  if (status == PCOMM_OK) return record(channel, op, &message);
  pcomm_layout_free(&message.buffer.layout);
  return status;
}

static pcomm_status init(pcomm_channel *channel, request asked) {
  pcomm_mark mark;
  PCOMM_TRY(pcomm_record_begin(channel, asked.call, &mark));
  pcomm_status status = record_request(channel, &asked);
  if (status != PCOMM_OK) pcomm_error_set("%s: %s", asked.call, pcomm_error_text());
  return pcomm_record_end(channel, mark, status);
}

pcomm_status pcomm_send_init(pcomm_channel *channel, const void *buf, size_t count,
                             MPI_Datatype type, int dest, int tag) {
  return init(channel, (request){__func__, .is_send = true, .data = buf, .count = count,
                                 .type = type, .peer = dest, .tag = tag});
}

pcomm_status pcomm_recv_init(pcomm_channel *channel, void *buf, size_t count, MPI_Datatype type,
                             int source, int tag) {
  return init(channel, (request){__func__, .data = buf, .count = count, .type = type,
                                 .peer = source, .tag = tag});
}

pcomm_status pcomm_accumulate_init(pcomm_channel *channel, void *buf, size_t count,
                                   MPI_Datatype type, MPI_Op op, int source, int tag) {
  return init(channel, (request){__func__, .accumulates = true, .data = buf, .count = count,
                                 .type = type, .op = op, .peer = source, .tag = tag});
}

pcomm_status pcomm_send_init_view(pcomm_channel *channel, const pcomm_view *view, int dest,
                                  int tag) {
  return init(channel, (request){__func__, .is_send = true, .has_view = true, .view = view,
                                 .peer = dest, .tag = tag});
}

pcomm_status pcomm_recv_init_view(pcomm_channel *channel, const pcomm_view *view, int source,
                                  int tag) {
  return init(channel,
              (request){__func__, .has_view = true, .view = view, .peer = source, .tag = tag});
}

pcomm_status pcomm_accumulate_init_view(pcomm_channel *channel, const pcomm_view *view, MPI_Op op,
                                        int source, int tag) {
  return init(channel, (request){__func__, .accumulates = true, .has_view = true, .view = view,
                                 .op = op, .peer = source, .tag = tag});
}

pcomm_status pcomm_send_init_counted(pcomm_channel *channel, const void *buf, size_t capacity,
                                     const size_t *count, MPI_Datatype type, int dest, int tag) {
  return init(channel,
              (request){__func__, .is_send = true, .counted = true, .counter = count, .data = buf,
                        .count = capacity, .type = type, .peer = dest, .tag = tag});
}

pcomm_status pcomm_recv_init_counted(pcomm_channel *channel, void *buf, size_t capacity,
                                     size_t *count, MPI_Datatype type, int source, int tag) {
  return init(channel, (request){__func__, .counted = true, .counter = count, .data = buf,
                                 .count = capacity, .type = type, .peer = source, .tag = tag});
}

pcomm_status pcomm_send_init_slot(pcomm_channel *channel, size_t capacity, const size_t *count,
                                  MPI_Datatype type, pcomm_space space, int dest, int tag) {
  return init(channel, (request){__func__, .is_send = true, .is_slot = true, .counted = count,
                                 .counter = count, .space = space, .count = capacity, .type = type,
                                 .peer = dest, .tag = tag});
}

pcomm_status pcomm_recv_init_slot(pcomm_channel *channel, size_t capacity, size_t *count,
                                  MPI_Datatype type, pcomm_space space, int source, int tag) {
  return init(channel, (request){__func__, .is_slot = true, .counted = count, .counter = count,
                                 .space = space, .count = capacity, .type = type, .peer = source,
                                 .tag = tag});
}
