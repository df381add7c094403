/* Simulated devices, and calls that fail on demand. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sim/internal.h"

sim_machine sim = {.multiprocessors = 4,
                   .mps = true,
                   .stream_memory = true,
                   .shared = true,
                   .wiring = PCOMM_WIRING_NVLINK};

static char primaries[SIM_DEVICES];
static _Thread_local int current, depth;
static atomic_long objects, entries;
static atomic_bool has_context;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
  const char *call;
  long skip, count, done;
} plan;

__attribute__((constructor)) static void read_environment(void) {
  const char *mps = getenv("SIM_MPS");
  if (mps) sim.mps = strcmp(mps, "0") != 0;
}

void sim_fail(const char *call, long skip, long count) {
  pthread_mutex_lock(&lock);
  plan.call = call;
  plan.skip = skip;
  plan.count = count;
  plan.done = 0;
  pthread_mutex_unlock(&lock);
}

long sim_failures(void) {
  pthread_mutex_lock(&lock);
  long done = plan.done;
  pthread_mutex_unlock(&lock);
  return done;
}

pcomm_status sim_chance(const char *call) {
  pthread_mutex_lock(&lock);
  bool fails =
      plan.done < plan.count && (!plan.call || !strcmp(plan.call, call)) && plan.skip-- <= 0;
  plan.done += fails;
  pthread_mutex_unlock(&lock);
  return fails ? SIM_REFUSE("%s was told to fail", call) : PCOMM_OK;
}

pcomm_status sim_call(const char *call) {
  if (!depth) return SIM_REFUSE("%s was called with no device entered", call);
  return sim_chance(call);
}

void sim_count_object(int change) {
  objects += change;
}

long sim_objects(void) {
  return objects;
}

void sim_create_context(void) {
  has_context = true;
}

bool sim_context_exists(void) {
  return has_context;
}

void sim_set_device(int ordinal) {
  current = ordinal;
}

int sim_device(void) {
  return current;
}

bool sim_entered(void) {
  return entries != 0;
}

pcomm_status pcomm_cuda_current(int *ordinal) {
  *ordinal = current;
  return sim_chance(__func__);
}

static pcomm_cuda_context primary(int ordinal) {
  return (pcomm_cuda_context)(void *)&primaries[ordinal];
}

bool pcomm_cuda_in_use(void) {
  return true;
}

bool pcomm_cuda_reaches_pageable(void) {
  return sim.pageable;
}

/* As in a thread that has made no CUDA call of its own. */
pcomm_cuda_context pcomm_cuda_current_context(int ordinal) {
  return depth && ordinal == current ? primary(ordinal) : NULL;
}

pcomm_status pcomm_cuda_describe(int ordinal, pcomm_device *device) {
  PCOMM_TRY(sim_chance(__func__));
  if (ordinal < 0 || ordinal >= SIM_DEVICES) return SIM_REFUSE("there is no device %d", ordinal);
  *device = (pcomm_device){.ordinal = ordinal,
                           .uuid = {(unsigned char)(ordinal + 1)},
                           .multiprocessors = sim.multiprocessors,
                           .percentage = 100,
                           .mps = sim.mps,
                           .pageable = sim.pageable,
                           .stream_memory = sim.stream_memory};
  pid_t owner = sim.shared ? 0 : getpid();
  memcpy(device->uuid + 4, &owner, sizeof owner);
  /* In a PCI domain that no machine has. */
  snprintf(device->bus, sizeof device->bus, "fff0:%02x:00.0", sim.mig ? 0 : ordinal);
  return PCOMM_OK;
}

pcomm_wiring pcomm_cuda_wiring(const pcomm_device *device, const unsigned char uuid[16]) {
  return memcmp(device->uuid, uuid, sizeof device->uuid) ? sim.wiring : PCOMM_WIRING_SAME;
}

pcomm_status pcomm_cuda_open(int ordinal, pcomm_cuda_context context, pcomm_device *device) {
  PCOMM_TRY(sim_chance(__func__));
  PCOMM_TRY(pcomm_cuda_describe(ordinal, device));
  device->marker = device->context = primary(ordinal);
  device->retained = !context;
  sim_create_context();
  sim_count_object(1);
  return PCOMM_OK;
}

void pcomm_cuda_close(const pcomm_device *device) {
  if (device->marker) sim_count_object(-1);
}

bool pcomm_cuda_gone(const pcomm_device *device) {
  (void)device;
  return false;
}

void sim_enter(const pcomm_device *device) {
  current = device->ordinal;
  depth++;
  entries++;
}

pcomm_status pcomm_cuda_enter(const pcomm_device *device, pcomm_cuda_context *before) {
  PCOMM_TRY(sim_chance(__func__));
  *before = primary(current);
  sim_enter(device);
  return PCOMM_OK;
}

void pcomm_cuda_leave(const pcomm_device *device, pcomm_cuda_context before) {
  (void)device;
  current = (int)((char *)before - primaries);
  depth--;
  entries--;
}
