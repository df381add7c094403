#include "plan/host.h"

#include "layout/layout.h"

#define SHORTEST_RUN 32
/* A reduction's partial results stay in the first-level cache. */
#define TILE_BYTES 4096
#define MOVES_AHEAD 4
#define SHORT_MOVE_BYTES 256
#define CACHE_LINE 64

uint64_t pcomm_plan_run_bytes(const plan_unrolled *unrolled) {
  uint64_t run = 0;
  for (size_t i = 0; i < unrolled->steps.count; i++) {
    const plan_step *step = &unrolled->steps.at[i];
    for (uint32_t k = 0; k < step->sources + step->targets; k++) {
      const plan_location *location = &unrolled->locations.at[step->first + k];
      if (location->packets)
        run = pcomm_common_divisor(location->offset / 2, pcomm_common_divisor(step->bytes, run));
    }
  }
  return run < SHORTEST_RUN ? 0 : run;
}

static pcomm_element element_of(uint32_t number) {
  static const uint8_t kinds[] = {
      [PCOMM_INT32] = PCOMM_KIND_SIGNED,  [PCOMM_UINT32] = PCOMM_KIND_UNSIGNED,
      [PCOMM_INT64] = PCOMM_KIND_SIGNED,  [PCOMM_UINT64] = PCOMM_KIND_UNSIGNED,
      [PCOMM_FLOAT] = PCOMM_KIND_FLOAT,   [PCOMM_DOUBLE] = PCOMM_KIND_FLOAT,
      [PCOMM_FLOAT16] = PCOMM_KIND_FLOAT, [PCOMM_BFLOAT16] = PCOMM_KIND_BFLOAT};
  return (pcomm_element){kinds[number], (uint8_t)pcomm_number_bytes(number)};
}

/* The part of a move that is one run; or all of it, if it has no packets. */
typedef struct {
  const plan_thread *me;
  uint64_t begin, bytes;
} part;

static uint64_t *flag_of(const plan_arg *arg, const part *now) {
  return (uint64_t *)(void *)(plan_address(arg, now->me) + 2 * now->begin);
}

static char *data_of(const plan_arg *arg, const part *now) {
  return plan_address(arg, now->me) + (arg->packets ? 2 * now->begin + now->bytes : now->begin);
}

static bool has_come(const plan_arg *arg, const part *now) {
  return !arg->packets ||
         pcomm_packet_has(pcomm_load_acquire(flag_of(arg, now)), (uint32_t)now->me->launch);
}

static bool await(const plan_arg *arg, const part *now) {
  pcomm_waiter waiter = plan_waiter(arg, now->me);
  while (!has_come(arg, now))
    if (!pcomm_keep_waiting(&waiter)) return false;
  return true;
}

/* Writes bytes `at` onwards of the part to each target in turn, with the flag after the last. */
static void store(const plan_word *word, const part *now, uint64_t at, const char *from,
                  uint64_t bytes) {
  for (uint32_t i = word->instruction.sources; i < word->instruction.args; i++) {
    const plan_arg *target = &word[1 + i].arg;
    char *to = data_of(target, now) + at;
    if (to != from) memcpy(to, from, bytes);
    if (target->packets && at + bytes == now->bytes)
      pcomm_store_release(flag_of(target, now), pcomm_packet(0, (uint32_t)now->me->launch));
  }
}

/* Targets get only final values, since another rank may be storing the same ones there. */
static void reduce(const plan_word *word, const part *now) {
  const plan_instruction *move = &word->instruction;
  const pcomm_element element = element_of(now->me->code->number);
  _Alignas(64) char sum[TILE_BYTES];
  for (uint64_t at = 0; at < now->bytes; at += TILE_BYTES) {
    const uint64_t bytes = pcomm_min(now->bytes - at, TILE_BYTES);
    memcpy(sum, data_of(&word[1].arg, now) + at, bytes);
    for (uint32_t i = 1; i < move->sources; i++)
      pcomm_combine_bytes(sum, data_of(&word[1 + i].arg, now) + at, bytes, element, move->reduce);
    store(word, now, at, sum, bytes);
  }
}

/* Once a peer's packets have come, so have those that it sent with them. Fetching the cache lines
 * of the next few short moves together saves a trip between cores for each. */
static void prefetch_packets(const plan_word *word, const plan_thread *me) {
  const plan_word *end = me->code->words + me->code->begin[1];
  for (int n = 0; n < MOVES_AHEAD && word < end; n++, word = plan_next(word)) {
    const plan_instruction *move = &word->instruction;
    if (move->opcode != PLAN_DO_MOVE || move->bytes > SHORT_MOVE_BYTES) return;
    for (const plan_word *source = word + 1; source <= word + move->sources; source++)
      for (uint64_t at = 0; source->arg.packets && at < 2 * move->bytes; at += CACHE_LINE)
        __builtin_prefetch(plan_address(&source->arg, me) + at);
  }
}

static bool move(const plan_word *word, part now) {
  for (; now.begin < word->instruction.bytes; now.begin += now.bytes) {
    for (uint32_t i = 0; i < word->instruction.sources; i++)
      if (!await(&word[1 + i].arg, &now)) return false;
    if (word[1].arg.packets) prefetch_packets(word, now.me);
    if (word->instruction.args == 2)
      store(word, &now, 0, data_of(&word[1].arg, &now), now.bytes);
    else
      reduce(word, &now);
  }
  return true;
}

static bool has_packets(const plan_word *word) {
  for (uint32_t i = 0; i < word->instruction.args; i++)
    if (word[1 + i].arg.packets) return true;
  return false;
}

/* The bytes in each part of an instruction, or 0 if it runs as on a GPU. */
static uint64_t part_bytes(const plan_word *word, uint64_t run) {
  if (word->instruction.opcode != PLAN_DO_MOVE) return 0;
  return has_packets(word) ? run : word->instruction.bytes;
}

bool pcomm_plan_host_execute(const plan_word **next, const plan_thread *me, uint64_t run) {
  const plan_word *word = *next;
  const part first = {me, 0, part_bytes(word, run)};
  if (!first.bytes) return plan_execute(next, me);
  *next = plan_next(word);
  return move(word, first);
}

bool pcomm_plan_host_ready(const plan_word *word, const plan_thread *me, uint64_t run) {
  part now = {me, 0, part_bytes(word, run)};
  if (!now.bytes) return plan_ready(word, me);
  for (; now.begin < word->instruction.bytes; now.begin += now.bytes)
    for (uint32_t i = 0; i < word->instruction.sources; i++)
      if (!has_come(&word[1 + i].arg, &now)) return false;
  return true;
}
