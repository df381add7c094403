/* Making and naming a channel, and the questions that it answers. */
#include "channel/channel.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/trace.h"
#include "port/route.h"

pcomm_status pcomm_channel_create(pcomm_context *context, pcomm_channel **channel) {
  PCOMM_NEED(channel);
  *channel = NULL;
  PCOMM_NEED(context);
  PCOMM_TRY(pcomm_context_status(context));
  PCOMM_TRY(PCOMM_ALLOC(*channel, 1));
  (*channel)->info.context = context;
  (*channel)->info.arena.context = (*channel)->scratch_arena.context = context;
  (*channel)->memory = (pcomm_whereabouts){.owner = -1, .current = -1};
  context->objects++;
  return PCOMM_OK;
}

void pcomm_channel_label(pcomm_channel *channel, const char *name) {
  pcomm_context *context = channel->info.context;
  pcomm_monitor_label(&context->monitor, &channel->label, channel->info.number, name);
  if (context->trace && channel->info.number && (name || channel->label.name[0]))
    pcomm_trace_name(context->trace, &channel->label);
}

pcomm_context *pcomm_channel_context(const pcomm_channel *channel) {
  return channel->info.context;
}

pcomm_status pcomm_channel_set_name(pcomm_channel *channel, const char *name) {
  PCOMM_NEED(channel);
  PCOMM_NEED(name);
  if (strnlen(name, PCOMM_NAME_SIZE) == PCOMM_NAME_SIZE)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "a channel's name has at most %d bytes", PCOMM_NAME_SIZE - 1);
  pcomm_channel_label(channel, name);
  return PCOMM_OK;
}

pcomm_status pcomm_channel_check(const pcomm_channel *channel, const char *call) {
  if (!channel) return PCOMM_FAIL(PCOMM_ERR_ARG, "%s: channel is NULL", call);
  if (channel->state == PCOMM_CHANNEL_COMMITTED) return PCOMM_OK;
  return PCOMM_FAIL(PCOMM_ERR_STATE, "%s: %s", call,
                    channel->state == PCOMM_CHANNEL_RECORDING
                        ? "the channel has not been committed"
                        : "the channel's commit failed, so it can only be freed");
}

pcomm_status pcomm_channel_messages(const pcomm_channel *channel, size_t *count) {
  PCOMM_NEED(channel);
  PCOMM_NEED(count);
  *count = channel->messages.count;
  return PCOMM_OK;
}

static bool travels(const pcomm_message *message) {
  return message->link && pcomm_has_peer(message) && message->peer_side != PCOMM_SIDE_NOWHERE;
}

static const char *route_name(const pcomm_message *message) {
  return travels(message) ? pcomm_route_names[pcomm_route_choice(message->link->route)] : "none";
}

pcomm_status pcomm_channel_route(const pcomm_channel *channel, size_t message, const char **name) {
  PCOMM_NEED(name);
  PCOMM_TRY(pcomm_channel_check(channel, __func__));
  if (message >= channel->messages.count)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "there is no message %zu: the channel has %zu", message,
                      channel->messages.count);
  *name = route_name(&channel->messages.at[message]);
  return PCOMM_OK;
}

pcomm_status pcomm_channel_capturable(const pcomm_channel *channel, int *yes) {
  PCOMM_NEED(yes);
  PCOMM_TRY(pcomm_channel_check(channel, __func__));
  *yes = channel->capturable;
  return PCOMM_OK;
}

static int print_message(const pcomm_channel *channel, size_t index, FILE *out) {
  const pcomm_message *message = &channel->messages.at[index];
  bool committed = channel->state == PCOMM_CHANNEL_COMMITTED;
  char peer[32] = "MPI_PROC_NULL", why[PCOMM_ERROR_SIZE] = "", route[400] = "", home[32] = "";
  if (pcomm_has_peer(message)) (void)snprintf(peer, sizeof peer, "rank %d", message->peer);
  if (message->buffer.movable)
    (void)snprintf(home, sizeof home, " in movable %d", message->buffer.movable - 1);
  if (message->is_slot)
    (void)stpcpy(home, !committed                ? " in a slot"
                       : pcomm_in_place(message) ? " in a slot of the inbox"
                                                 : " in a nearby slot");
  if (committed) {
    bool once = message->link && message->link->route == PCOMM_ROUTE_CMA;
    bool by_port = message->link && message->link->route == PCOMM_ROUTE_PORT;
    size_t used = (size_t)snprintf(route, sizeof route, ", route %s%s", route_name(message),
                                   once && message->link->wire.slot ? " in one copy if unchanged"
                                   : once                           ? " in one copy"
                                   : by_port                        ? " by "
                                                                    : "");
    if (by_port) pcomm_port_describe(message->link, route + used, sizeof route - used);
    pcomm_message_reasons(message, why, sizeof why);
  }
  const char *verb = message->is_send ? "send to"
                     : message->op    ? "accumulate from"
                                      : "receive from";
  uint64_t bytes = committed ? message->bytes : message->buffer.layout.bytes;
  return fprintf(out, "  %zu: %s %s, %s, %s%" PRIu64 " bytes%s%s%s%s%s%s\n", index, verb, peer,
                 pcomm_describe_tag(message->tag).text, message->count.at ? "up to " : "", bytes,
                 !bytes || !pcomm_has_peer(message)            ? ""
                 : message->buffer.space == PCOMM_SPACE_DEVICE ? " on the device"
                                                               : " on the host",
                 home, route, *why ? " (" : "", why, *why ? ")" : "");
}

pcomm_status pcomm_channel_print(const pcomm_channel *channel, FILE *out) {
  PCOMM_NEED(channel);
  PCOMM_NEED(out);
  int rank = channel->info.context->rank;
  size_t count = channel->messages.count;
  const pcomm_name_text name = pcomm_quote_name(&channel->label);
  int written =
      channel->state == PCOMM_CHANNEL_COMMITTED
          ? fprintf(out, "channel %u%s on rank %d: %zu messages, %scapturable\n",
                    channel->info.number, name.text, rank, count, channel->capturable ? "" : "not ")
          : fprintf(out, "uncommitted channel%s on rank %d: %zu messages\n", name.text, rank,
                    count);
  for (size_t i = 0; i < count && written >= 0; i++)
    written = print_message(channel, i, out);
  for (size_t i = 0; i < channel->tasks.count && written >= 0; i++)
    written = fprintf(out, "  %s\n", channel->tasks.at[i]->name);
  return written < 0 || fflush(out) ? PCOMM_FAIL_ERRNO(errno, "printing the channel") : PCOMM_OK;
}
