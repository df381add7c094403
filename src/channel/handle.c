/* What a program's own kernels need to drive a channel. */
#include <pcomm/device.cuh>

#include <stdlib.h>

#include "channel/channel.h"
#include "gpu/mover.h"

static pcomm_part part_of(const pcomm_channel *channel, const pcomm_message *message) {
  pcomm_part part = {message->first_tile, message->end_tile, .peer = message->peer,
                     .tag = message->tag};
  if (pcomm_goes_with_round(message) || message->op != PCOMM_OP_NONE) return part;
  part.role = message->is_send ? PCOMM_PART_SEND : PCOMM_PART_RECEIVE;
  if (message->link && message->link->wire.format == PCOMM_FORMAT_DIRECT && message->partner)
    part.partner = (uint32_t)(message->partner - channel->messages.at) + 1;
  return part;
}

/* Where nothing blocks the host, a step's one mover is the GPU's. */
static pcomm_program program_of(const pcomm_channel *channel, size_t step) {
  const pcomm_step *its = &channel->binding.steps.at[step];
  pcomm_program program = *pcomm_gpu_program(its->movers[0]);
  program.scheduled = its->number >= PCOMM_SHARED_STEPS;
  program.next = channel->second_step;
  return program;
}

pcomm_status pcomm_handle_build(pcomm_channel *channel) {
  pcomm_arena *arena = &channel->info.arena;
  if (!channel->binding.steps.count || channel->binding.blocks) return PCOMM_OK;
  pcomm_step *steps = channel->binding.steps.at;
  bool small = !channel->tasks.count;
  /* From the last, so that each can point to the next. */
  for (size_t step = channel->binding.steps.count; --step > 0;) {
    const pcomm_program program = program_of(channel, step);
    PCOMM_TRY(pcomm_arena_upload(arena, &program, sizeof program, &channel->second_step));
    small = small && pcomm_gpu_is_small_step(steps[step].movers[0]);
    if (small && pcomm_gpu_is_small_step(steps[step - 1].movers[0]))
      steps[step - 1].joins = channel->second_step;
  }
  size_t count = channel->messages.count;
  pcomm_part *parts;
  PCOMM_TRY(PCOMM_ALLOC(parts, count));
  for (size_t i = 0; i < count; i++)
    parts[i] = part_of(channel, &channel->messages.at[i]);
  pcomm_status status = pcomm_arena_upload(arena, parts, count * sizeof *parts, &channel->parts);
  free(parts);
  return status;
}

pcomm_status pcomm_handle_check(int version, bool same_size) {
  if (version == PCOMM_VERSION && same_size) return PCOMM_OK;
  return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED,
                    "this program was built with the device header of pcomm version %d, but the "
                    "library is version %d; rebuild it",
                    version, PCOMM_VERSION);
}

pcomm_status pcomm_channel_handle_for(const pcomm_channel *channel, int version, size_t size,
                                      pcomm_channel_handle *handle) {
  PCOMM_NEED(handle);
  PCOMM_TRY(pcomm_handle_check(version, size == sizeof *handle));
  PCOMM_TRY(pcomm_channel_check(channel, "pcomm_channel_get_handle"));
  PCOMM_TRY(pcomm_context_status(channel->info.context));
  if (!channel->capturable || channel->tasks.count)
    return PCOMM_FAIL(
        PCOMM_ERR_UNSUPPORTED, "a kernel cannot drive channel %u, because %s", channel->info.number,
        channel->capturable
            ? "it holds a plan"
            : "on some rank it holds host memory, takes the staged route or waits on the host");
  pcomm_context *context = channel->info.context;
  if (context->trace && !context->rank && pcomm_context_notice(context, PCOMM_NOTICE_KERNEL_TRACE))
    pcomm_say("rounds in your own kernels are traced only if those are compiled with "
              "-DPCOMM_DEVICE_TRACE");
  *handle =
      (pcomm_channel_handle){channel->messages.count, channel->parts, {0}, channel->info.shifts};
  if (channel->binding.steps.count) handle->program = program_of(channel, 0);
  return PCOMM_OK;
}
