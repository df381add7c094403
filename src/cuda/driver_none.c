/* Stands in for CUDA in a build that has none: all memory is the host's, and no device opens. */
#include "base/error.h"
#include "cuda/driver.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

static pcomm_status absent(void) {
  return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "this pcomm was built without CUDA");
}

bool pcomm_cuda_in_use(void) {
  return false;
}

pcomm_status pcomm_cuda_classify(const void *address, pcomm_pointer *pointer) {
  *pointer = (pcomm_pointer){.kind = PCOMM_MEMORY_PAGEABLE};
  return PCOMM_OK;
}

bool pcomm_cuda_reaches_pageable(void) {
  return false;
}

pcomm_cuda_context pcomm_cuda_current_context(int ordinal) {
  return NULL;
}

pcomm_status pcomm_cuda_current(int *ordinal) {
  return absent();
}

pcomm_status pcomm_cuda_capture(pcomm_stream stream, uint64_t *capture) {
  *capture = 0;
  return PCOMM_OK;
}

pcomm_status pcomm_cuda_stream_done(pcomm_stream stream, bool *done) {
  *done = true;
  return stream ? absent() : PCOMM_OK;
}

pcomm_status pcomm_cuda_describe(int ordinal, pcomm_device *device) {
  return absent();
}

bool pcomm_cuda_gone(const pcomm_device *device) {
  return true;
}

pcomm_status pcomm_cuda_open(int ordinal, pcomm_cuda_context context, pcomm_device *device) {
  return absent();
}

pcomm_wiring pcomm_cuda_wiring(const pcomm_device *device, const unsigned char uuid[16]) {
  return PCOMM_WIRING_HIDDEN;
}

pcomm_status pcomm_cuda_store_pattern(void *memory, size_t words, uint64_t seed,
                                      pcomm_stream stream) {
  return absent();
}

void pcomm_cuda_close(const pcomm_device *device) {}

pcomm_status pcomm_cuda_enter(const pcomm_device *device, pcomm_cuda_context *before) {
  return absent();
}

bool pcomm_cuda_reenter(const pcomm_device *device, pcomm_stream stream, uint64_t id) {
  return false;
}

void pcomm_cuda_leave(const pcomm_device *device, pcomm_cuda_context before) {}

pcomm_status pcomm_cuda_alloc(size_t bytes, void **memory) {
  return absent();
}

void pcomm_cuda_free(void *memory) {}

pcomm_status pcomm_cuda_pin(void *memory, size_t bytes) {
  return absent();
}

void pcomm_cuda_unpin(void *memory) {}

pcomm_status pcomm_cuda_export(void *memory, pcomm_ipc_handle *handle) {
  return absent();
}

pcomm_status pcomm_cuda_import(const pcomm_ipc_handle *handle, void **memory) {
  return absent();
}

void pcomm_cuda_unimport(void *memory) {}

pcomm_status pcomm_cuda_copy(void *to, const void *from, size_t bytes, pcomm_stream stream) {
  return absent();
}

pcomm_status pcomm_cuda_zero(void *memory, size_t bytes, pcomm_stream stream) {
  return absent();
}

pcomm_status pcomm_cuda_stream_owner(const pcomm_device *device, pcomm_cuda_context before,
                                     pcomm_stream stream, pcomm_cuda_context *owner) {
  return absent();
}

pcomm_status pcomm_cuda_join(pcomm_cuda_context from_context, pcomm_stream from,
                             pcomm_cuda_context to_context, pcomm_stream to) {
  return absent();
}

pcomm_status pcomm_cuda_expose(void *memory, size_t lead, size_t bytes, int *buffer, bool *flush) {
  return absent();
}

pcomm_status pcomm_cuda_flush_rdma(void) {
  return absent();
}

pcomm_status pcomm_cuda_stream_create(pcomm_stream *stream) {
  return absent();
}

void pcomm_cuda_stream_destroy(pcomm_stream stream) {}

pcomm_status pcomm_cuda_stream_id(pcomm_stream stream, uint64_t *id) {
  return absent();
}

pcomm_status pcomm_cuda_event_create(pcomm_event *event) {
  return absent();
}

void pcomm_cuda_event_destroy(pcomm_event event) {}

pcomm_status pcomm_cuda_event_record(pcomm_event event, pcomm_stream stream) {
  return absent();
}

pcomm_status pcomm_cuda_event_await(pcomm_event event, pcomm_stream stream) {
  return absent();
}

pcomm_status pcomm_cuda_event_done(pcomm_event event, bool *done) {
  return absent();
}

pcomm_status pcomm_cuda_gate(uint64_t *mark, pcomm_gate *const *gates, size_t count,
                             pcomm_stream stream) {
  return absent();
}

/* NOLINTEND(misc-unused-parameters) */
