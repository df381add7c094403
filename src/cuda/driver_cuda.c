/* The CUDA runtime is linked statically, so that the library loads where there is no driver. A
 * round calls the driver directly, since a small one costs what its calls do. */
#include "cuda/driver.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "cuda/runtime.h"
#include "cuda/symbols.h"

/* cudaDevAttrMpsEnabled, which toolkits before 12.3 do not name. */
#define ATTRIBUTE_MPS ((enum cudaDeviceAttr)133)
/* cuStreamBatchMemOp takes fewer than 256 operations. */
#define BATCH 128

_Static_assert(sizeof(pcomm_ipc_handle) == sizeof(cudaIpcMemHandle_t), "handles are copied whole");

pcomm_status pcomm_cuda_status(cudaError_t code, const char *call) {
  if (code == cudaSuccess) return PCOMM_OK;
  /* Clears it, lest a program that shares this runtime find it later. */
  (void)cudaGetLastError();
  return PCOMM_FAIL(code == cudaErrorMemoryAllocation ? PCOMM_ERR_NOMEM : PCOMM_ERR_CUDA,
                    "%s failed: %s (%s)", call, cudaGetErrorString(code), cudaGetErrorName(code));
}

/* Teardown cannot act on a failure, but must not leave it for the program to find. */
static void shrug(cudaError_t code) {
  if (code != cudaSuccess) (void)cudaGetLastError();
}

bool pcomm_cuda_in_use(void) {
  return pcomm_has_driver();
}

pcomm_status pcomm_cuda_classify(const void *address, pcomm_pointer *pointer) {
  *pointer = (pcomm_pointer){.kind = PCOMM_MEMORY_PAGEABLE};
  if (!pcomm_has_driver()) return PCOMM_OK;
  unsigned type = 0, managed = 0;
  pcomm_pointer found = {0};
  CUpointer_attribute asked[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_CONTEXT,
      CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  void *answers[] = {&type, &managed, &found.ordinal, &found.context, &found.begin, &found.bytes};
  CUresult code =
      pcomm_driver.cuPointerGetAttributes(PCOMM_COUNT(asked), asked, answers, (CUdeviceptr)address);
  /* A CUDA-aware MPI loads the driver even where it cannot be, or has not been, initialised. */
  if (code == CUDA_ERROR_NOT_INITIALIZED || code == CUDA_ERROR_NO_DEVICE ||
      code == CUDA_ERROR_STUB_LIBRARY)
    return PCOMM_OK;
  PCOMM_TRY(pcomm_driver_status(code, "cuPointerGetAttributes"));
  if (type == CU_MEMORYTYPE_HOST) found.kind = PCOMM_MEMORY_PINNED;
  if (type == CU_MEMORYTYPE_DEVICE) found.kind = PCOMM_MEMORY_DEVICE;
  if (managed) found.kind = PCOMM_MEMORY_MANAGED;
  if (found.kind != PCOMM_MEMORY_PAGEABLE) *pointer = found;
  return PCOMM_OK;
}

bool pcomm_cuda_reaches_pageable(void) {
  static atomic_int known = -1;
  int count = 0, any = 0;
  if (known >= 0) return known;
  if (!pcomm_has_driver() || pcomm_driver.cuDeviceGetCount(&count) != CUDA_SUCCESS) return false;
  for (int ordinal = 0; ordinal < count && !any; ordinal++)
    shrug(cudaDeviceGetAttribute(&any, cudaDevAttrPageableMemoryAccess, ordinal));
  known = any;
  return any;
}

pcomm_status pcomm_cuda_current(int *ordinal) {
  return PCOMM_CUDA(cudaGetDevice, ordinal);
}

pcomm_cuda_context pcomm_cuda_current_context(int ordinal) {
  CUcontext current = NULL;
  CUdevice its, wanted;
  return pcomm_has_driver() && pcomm_driver.cuCtxGetCurrent(&current) == CUDA_SUCCESS && current &&
                 pcomm_driver.cuCtxGetDevice(&its) == CUDA_SUCCESS &&
                 pcomm_driver.cuDeviceGet(&wanted, ordinal) == CUDA_SUCCESS && its == wanted
             ? current
             : NULL;
}

static bool is_default(pcomm_stream stream) {
  return !stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
}

/* A default stream exists only in a context, and asking about one would create it. */
static bool stream_exists(pcomm_stream stream) {
  if (!pcomm_has_driver()) return false;
  CUcontext current = NULL;
  return !is_default(stream) || (pcomm_driver.cuCtxGetCurrent(&current) == CUDA_SUCCESS && current);
}

PCOMM_HOT pcomm_status pcomm_cuda_capture(pcomm_stream stream, uint64_t *capture) {
  *capture = 0;
  if (!stream || stream == cudaStreamLegacy || !stream_exists(stream)) return PCOMM_OK;
  CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  /* Not the runtime's calls, which give a thread with no context one on device 0. The first is the
   * quicker. */
  PCOMM_TRY(PCOMM_DRIVER(cuStreamIsCapturing, stream, &state));
  if (state == CU_STREAM_CAPTURE_STATUS_NONE) return PCOMM_OK;
  PCOMM_TRY(PCOMM_DRIVER(cuStreamGetCaptureInfo_v2, stream, &state, &id, NULL, NULL, NULL));
  *capture = id + 1;
  return PCOMM_OK;
}

/* Asks about an event, or else a stream. While any thread captures, CUDA refuses such a question
 * about unrelated work too, and spoils the capture, unless the thread that asks is relaxed. */
static pcomm_status query(pcomm_event event, pcomm_stream stream, bool *done) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool relaxed = pcomm_driver.cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS;
  CUresult code = event ? pcomm_driver.cuEventQuery(event) : pcomm_driver.cuStreamQuery(stream);
  if (relaxed) (void)pcomm_driver.cuThreadExchangeStreamCaptureMode(&mode); /* it has just worked */
  *done = code != CUDA_ERROR_NOT_READY;
  return *done ? pcomm_driver_status(code, event ? "cuEventQuery" : "cuStreamQuery") : PCOMM_OK;
}

pcomm_status pcomm_cuda_stream_done(pcomm_stream stream, bool *done) {
  *done = true;
  return stream_exists(stream) ? query(NULL, stream, done) : PCOMM_OK;
}

static bool under_mps(int ordinal) {
  int enabled = 0;
  cudaError_t code = cudaDeviceGetAttribute(&enabled, ATTRIBUTE_MPS, ordinal);
  shrug(code);
  if (code == cudaSuccess) return enabled;
  /* An older driver does not say, so look for the daemon. */
  char path[4096];
  const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
  (void)snprintf(path, sizeof path, "%s/control", folder ? folder : "/tmp/nvidia-mps");
  return access(path, F_OK) == 0;
}

/* The variable can only lower the daemon's limit, and the count of multiprocessors reflects both,
 * unless each context has a limit of its own. */
static int mps_percentage(void) {
  if (getenv("CUDA_MPS_ENABLE_PER_CTX_DEVICE_MULTIPROCESSOR_PARTITIONING")) return 100;
  const char *text = getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
  char *end = NULL;
  long limit = text ? strtol(text, &end, 10) : 0;
  return limit < 1 || limit > 100 || *end ? 100 : (int)limit;
}

pcomm_status pcomm_cuda_describe(int ordinal, pcomm_device *device) {
  int pageable = 0, stream_memory = 0;
  *device = (pcomm_device){.ordinal = ordinal};
  PCOMM_TRY(PCOMM_CUDA(cudaDeviceGetAttribute, &device->multiprocessors,
                       cudaDevAttrMultiProcessorCount, ordinal));
  PCOMM_TRY(
      PCOMM_CUDA(cudaDeviceGetAttribute, &pageable, cudaDevAttrPageableMemoryAccess, ordinal));
  if (!pcomm_has_driver() || !pcomm_driver.has_12)
    return PCOMM_FAIL(PCOMM_ERR_CUDA, "the CUDA driver is older than CUDA 12");
  CUdevice handle;
  CUuuid uuid;
  PCOMM_TRY(PCOMM_DRIVER(cuDeviceGet, &handle, ordinal));
  PCOMM_TRY(PCOMM_DRIVER(cuDeviceGetUuid_v2, &uuid, handle));
  PCOMM_TRY(PCOMM_DRIVER(cuDeviceGetAttribute, &stream_memory,
                         CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, handle));
  memcpy(device->uuid, uuid.bytes, sizeof device->uuid);
  cudaError_t named = cudaDeviceGetPCIBusId(device->bus, sizeof device->bus, ordinal);
  shrug(named);
  if (named != cudaSuccess) device->bus[0] = 0;
  device->pageable = pageable;
  device->stream_memory = stream_memory;
  device->mps = under_mps(ordinal);
  device->percentage = device->mps ? mps_percentage() : 100;
  return PCOMM_OK;
}

/* -1 if this process sees no such GPU. */
static int ordinal_of(const unsigned char uuid[16]) {
  int count = 0;
  if (pcomm_driver.cuDeviceGetCount(&count) != CUDA_SUCCESS) return -1;
  for (int ordinal = 0; ordinal < count; ordinal++) {
    CUdevice handle;
    CUuuid its;
    if (pcomm_driver.cuDeviceGet(&handle, ordinal) == CUDA_SUCCESS &&
        pcomm_driver.cuDeviceGetUuid_v2(&its, handle) == CUDA_SUCCESS &&
        !memcmp(its.bytes, uuid, sizeof its.bytes))
      return ordinal;
  }
  return -1;
}

pcomm_wiring pcomm_cuda_wiring(const pcomm_device *device, const unsigned char uuid[16]) {
  const int other = ordinal_of(uuid);
  int access = 0, atomics = 0;
  if (other < 0) return PCOMM_WIRING_HIDDEN;
  if (other == device->ordinal) return PCOMM_WIRING_SAME;
  shrug(cudaDeviceCanAccessPeer(&access, device->ordinal, other));
  if (!access) return PCOMM_WIRING_NONE;
  shrug(cudaDeviceGetP2PAttribute(&atomics, cudaDevP2PAttrNativeAtomicSupported, device->ordinal,
                                  other));
  return atomics ? PCOMM_WIRING_NVLINK : PCOMM_WIRING_PCIE;
}

/* 0 if the address is in no allocation. No two allocations of a process ever have the same. */
static uint64_t allocation_id(const void *address) {
  unsigned long long id = 0;
  CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_BUFFER_ID;
  CUresult code =
      pcomm_driver.cuPointerGetAttributes(1, &asked, (void *[]){&id}, (CUdeviceptr)address);
  return code == CUDA_SUCCESS ? id : 0;
}

bool pcomm_cuda_gone(const pcomm_device *device) {
  return allocation_id(device->marker) != device->marker_id;
}

/* With its context current. */
static pcomm_status identify(pcomm_device *device) {
  unsigned long long id = 0;
  /* First, because it revives a primary context that has been reset. */
  PCOMM_TRY(PCOMM_CUDA(cudaMalloc, &device->marker, 1));
  device->marker_id = allocation_id(device->marker);
  PCOMM_TRY(PCOMM_DRIVER(cuCtxGetId, device->context, &id));
  device->context_id = id;
  return PCOMM_OK;
}

pcomm_status pcomm_cuda_open(int ordinal, pcomm_cuda_context context, pcomm_device *device) {
  CUcontext before = NULL;
  CUdevice handle;
  PCOMM_TRY(pcomm_cuda_describe(ordinal, device));
  device->context = context;
  if (!context) {
    PCOMM_TRY(PCOMM_DRIVER(cuDeviceGet, &handle, ordinal));
    PCOMM_TRY(PCOMM_DRIVER(cuDevicePrimaryCtxRetain, &device->context, handle));
    device->retained = true;
  }
  PCOMM_TRY(PCOMM_DRIVER(cuCtxGetCurrent, &before));
  PCOMM_TRY(PCOMM_DRIVER(cuCtxSetCurrent, device->context));
  pcomm_status status = identify(device);
  pcomm_cuda_leave(device, before);
  return status;
}

void pcomm_cuda_close(const pcomm_device *device) {
  CUcontext before;
  CUdevice handle;
  if (device->marker && pcomm_cuda_enter(device, &before) == PCOMM_OK) {
    pcomm_cuda_free(device->marker);
    pcomm_cuda_leave(device, before);
  }
  if (device->retained && pcomm_driver.cuDeviceGet(&handle, device->ordinal) == CUDA_SUCCESS)
    (void)pcomm_driver.cuDevicePrimaryCtxRelease(handle); /* at worst the context stays */
}

/* By context, not by cudaSetDevice: restoring "no context" that way would create one. The handle
 * of a destroyed context must not be used, so unless it is current its marker answers for it. */
pcomm_status pcomm_cuda_enter(const pcomm_device *device, pcomm_cuda_context *before) {
  unsigned long long id = 0;
  PCOMM_TRY(PCOMM_DRIVER(cuCtxGetCurrent, before));
  const bool current = *before == device->context;
  if (current ? pcomm_driver.cuCtxGetId(NULL, &id) != CUDA_SUCCESS || id != device->context_id
              : pcomm_cuda_gone(device))
    return PCOMM_FAIL(PCOMM_ERR_CUDA,
                      "the CUDA context on GPU %d has gone, through cudaDeviceReset or "
                      "cuCtxDestroy; free pcomm's channels before that",
                      device->ordinal);
  return current ? PCOMM_OK : PCOMM_DRIVER(cuCtxSetCurrent, device->context);
}

/* A stream that the program created goes with its context, and no later one has its id. */
PCOMM_HOT bool pcomm_cuda_reenter(const pcomm_device *device, pcomm_stream stream, uint64_t id) {
  CUcontext current;
  unsigned long long its;
  return !is_default(stream) && pcomm_driver.cuCtxGetCurrent(&current) == CUDA_SUCCESS &&
         current == device->context && pcomm_driver.cuStreamGetId(stream, &its) == CUDA_SUCCESS &&
         its == id;
}

PCOMM_HOT void pcomm_cuda_leave(const pcomm_device *device, pcomm_cuda_context before) {
  /* It was current before. */
  if (before != device->context) (void)pcomm_driver.cuCtxSetCurrent(before);
}

pcomm_status pcomm_cuda_alloc(size_t bytes, void **memory) {
  return PCOMM_CUDA(cudaMalloc, memory, bytes);
}

void pcomm_cuda_free(void *memory) {
  shrug(cudaFree(memory));
}

pcomm_status pcomm_cuda_pin(void *memory, size_t bytes) {
  PCOMM_TRY(PCOMM_CUDA(cudaHostRegister, memory, bytes,
                       cudaHostRegisterPortable | cudaHostRegisterMapped));
  void *seen = NULL;
  pcomm_status status = PCOMM_CUDA(cudaHostGetDevicePointer, &seen, memory, 0);
  if (status == PCOMM_OK && seen != memory)
    status = PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "this GPU sees pinned memory at another address");
  if (status != PCOMM_OK) pcomm_cuda_unpin(memory);
  return status;
}

void pcomm_cuda_unpin(void *memory) {
  shrug(cudaHostUnregister(memory));
}

pcomm_status pcomm_cuda_export(void *memory, pcomm_ipc_handle *handle) {
  cudaIpcMemHandle_t raw;
  PCOMM_TRY(PCOMM_CUDA(cudaIpcGetMemHandle, &raw, memory));
  memcpy(handle, &raw, sizeof raw);
  return PCOMM_OK;
}

pcomm_status pcomm_cuda_import(const pcomm_ipc_handle *handle, void **memory) {
  cudaIpcMemHandle_t raw;
  memcpy(&raw, handle, sizeof raw);
  return PCOMM_CUDA(cudaIpcOpenMemHandle, memory, raw, cudaIpcMemLazyEnablePeerAccess);
}

void pcomm_cuda_unimport(void *memory) {
  shrug(cudaIpcCloseMemHandle(memory));
}

pcomm_status pcomm_cuda_copy(void *to, const void *from, size_t bytes, pcomm_stream stream) {
  return PCOMM_CUDA(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, stream);
}

pcomm_status pcomm_cuda_zero(void *memory, size_t bytes, pcomm_stream stream) {
  return PCOMM_CUDA(cudaMemsetAsync, memory, 0, bytes, stream);
}

pcomm_status pcomm_cuda_expose(void *memory, size_t lead, size_t bytes, int *buffer, bool *flush) {
  int ordinal = 0, rdma = 0, ordering = 0, flushes = 0;
  PCOMM_TRY(pcomm_cuda_current(&ordinal));
  PCOMM_TRY(PCOMM_CUDA(cudaDeviceGetAttribute, &rdma, cudaDevAttrGPUDirectRDMASupported, ordinal));
  PCOMM_TRY(PCOMM_CUDA(cudaDeviceGetAttribute, &ordering, cudaDevAttrGPUDirectRDMAWritesOrdering,
                       ordinal));
  PCOMM_TRY(PCOMM_CUDA(cudaDeviceGetAttribute, &flushes, cudaDevAttrGPUDirectRDMAFlushWritesOptions,
                       ordinal));
  *flush = ordering < cudaGPUDirectRDMAWritesOrderingOwner;
  if (!rdma || (*flush && !(flushes & cudaFlushGPUDirectRDMAWritesOptionHost)))
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "this GPU %s",
                      rdma ? "can neither order nor flush RDMA writes" : "has no GPUDirect RDMA");
  /* Otherwise a copy into it that has returned may not yet have landed. Memory from cuMemCreate
   * has no such attribute. */
  unsigned synchronous = 1;
  CUresult set = pcomm_driver.cuPointerSetAttribute(&synchronous, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                                    (CUdeviceptr)memory);
  if (set != CUDA_ERROR_NOT_SUPPORTED) PCOMM_TRY(pcomm_driver_status(set, "cuPointerSetAttribute"));
  if (pcomm_driver.cuMemGetHandleForAddressRange(buffer, (CUdeviceptr)memory - lead, bytes,
                                                 CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
                                                 0) != CUDA_SUCCESS)
    *buffer = -1;
  return PCOMM_OK;
}

pcomm_status pcomm_cuda_flush_rdma(void) {
  return PCOMM_DRIVER(cuFlushGPUDirectRDMAWrites,
                      CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                      CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
}

pcomm_status pcomm_cuda_stream_create(pcomm_stream *stream) {
  return PCOMM_CUDA(cudaStreamCreateWithFlags, stream, cudaStreamNonBlocking);
}

void pcomm_cuda_stream_destroy(pcomm_stream stream) {
  shrug(cudaStreamDestroy(stream));
}

pcomm_status pcomm_cuda_stream_id(pcomm_stream stream, uint64_t *id) {
  unsigned long long value = 0;
  PCOMM_TRY(PCOMM_DRIVER(cuStreamGetId, stream, &value));
  *id = value;
  return PCOMM_OK;
}

pcomm_status pcomm_cuda_stream_owner(const pcomm_device *device, pcomm_cuda_context before,
                                     pcomm_stream stream, pcomm_cuda_context *owner) {
  *owner = NULL;
  if (!is_default(stream)) {
    PCOMM_TRY(PCOMM_DRIVER(cuStreamGetCtx, stream, owner));
  } else if (before && before != device->context) {
    PCOMM_TRY(PCOMM_DRIVER(cuCtxSetCurrent, before));
    *owner = pcomm_cuda_current_context(device->ordinal);
    PCOMM_TRY(PCOMM_DRIVER(cuCtxSetCurrent, device->context));
  }
  if (*owner == device->context) *owner = NULL;
  return PCOMM_OK;
}

/* An event must be of its stream's context to be recorded, but any context may wait for it. */
pcomm_status pcomm_cuda_join(pcomm_cuda_context from_context, pcomm_stream from,
                             pcomm_cuda_context to_context, pcomm_stream to) {
  CUcontext before = NULL;
  pcomm_event event = NULL;
  PCOMM_TRY(PCOMM_DRIVER(cuCtxGetCurrent, &before));
  PCOMM_TRY(PCOMM_DRIVER(cuCtxSetCurrent, from_context));
  pcomm_status status = pcomm_cuda_event_create(&event);
  if (status == PCOMM_OK) status = pcomm_cuda_event_record(event, from);
  if (status == PCOMM_OK) status = PCOMM_DRIVER(cuCtxSetCurrent, to_context);
  if (status == PCOMM_OK) status = pcomm_cuda_event_await(event, to);
  if (event) pcomm_cuda_event_destroy(event); /* CUDA keeps it for as long as it is needed */
  (void)pcomm_driver.cuCtxSetCurrent(before); /* it was current before */
  return status;
}

pcomm_status pcomm_cuda_event_create(pcomm_event *event) {
  return PCOMM_CUDA(cudaEventCreateWithFlags, event, cudaEventDisableTiming);
}

void pcomm_cuda_event_destroy(pcomm_event event) {
  shrug(cudaEventDestroy(event));
}

PCOMM_HOT pcomm_status pcomm_cuda_event_record(pcomm_event event, pcomm_stream stream) {
  return PCOMM_DRIVER(cuEventRecord, event, stream);
}

pcomm_status pcomm_cuda_event_await(pcomm_event event, pcomm_stream stream) {
  return PCOMM_CUDA(cudaStreamWaitEvent, stream, event, 0);
}

pcomm_status pcomm_cuda_event_done(pcomm_event event, bool *done) {
  return query(event, NULL, done);
}

PCOMM_HOT pcomm_status pcomm_cuda_launch(cudaFunction_t kernel, uint32_t blocks, uint32_t threads,
                                         bool early, void **arguments, pcomm_stream stream) {
  CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
  const CUlaunchConfig config = {blocks, 1, 1, threads, 1, 1, 0, stream, &attribute, early};
  return PCOMM_DRIVER(cuLaunchKernelEx, &config, kernel, arguments, NULL);
}

pcomm_status pcomm_cuda_gate(uint64_t *mark, pcomm_gate *const *gates, size_t count,
                             pcomm_stream stream) {
  CUstreamBatchMemOpParams batch[BATCH];
  unsigned used = 0;
  for (size_t i = 0; i <= count; i++) {
    CUstreamBatchMemOpParams *next = memset(&batch[used++], 0, sizeof *batch);
    if (i) {
      next->waitValue.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64;
      next->waitValue.address = (CUdeviceptr)&gates[i - 1]->open;
      next->waitValue.value64 = 1;
      next->waitValue.flags = CU_STREAM_WAIT_VALUE_GEQ;
    } else {
      next->writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64;
      next->writeValue.address = (CUdeviceptr)mark;
      next->writeValue.value64 = 1;
    }
    if (used < BATCH && i < count) continue;
    PCOMM_TRY(PCOMM_DRIVER(cuStreamBatchMemOp, stream, used, batch, 0));
    used = 0;
  }
  return PCOMM_OK;
}
