/* The driver's calls, looked up in the driver that the program has already loaded. If it has loaded
 * none, it has no device memory and no stream, and pcomm leaves CUDA alone. */
#ifndef PCOMM_CUDA_SYMBOLS_H
#define PCOMM_CUDA_SYMBOLS_H

#include <cuda.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/error.h"

/* Every driver since 11.3 has this form, but the header of CUDA 13 no longer declares it. */
#if CUDA_VERSION >= 13000
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *state, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **nodes, size_t *count);
#endif

/* Where cuda.h maps a name to a newer symbol, so do these. Before CUDA 13 it does not for
 * cuDeviceGetUuid, whose first form gives all the MIG instances of a GPU the same UUID. */
#define PCOMM_DRIVER_CALLS(X)                                                                      \
  X(cuCtxGetCurrent)                                                                               \
  X(cuCtxGetDevice)                                                                                \
  X(cuCtxSetCurrent)                                                                               \
  X(cuDeviceGet)                                                                                   \
  X(cuDeviceGetAttribute)                                                                          \
  X(cuDeviceGetCount)                                                                              \
  X(cuDeviceGetUuid_v2)                                                                            \
  X(cuDevicePrimaryCtxRelease)                                                                     \
  X(cuDevicePrimaryCtxRetain)                                                                      \
  X(cuEventQuery)                                                                                  \
  X(cuEventRecord)                                                                                 \
  X(cuFlushGPUDirectRDMAWrites)                                                                    \
  X(cuGetErrorName)                                                                                \
  X(cuMemAddressFree)                                                                              \
  X(cuMemAddressReserve)                                                                           \
  X(cuMemCreate)                                                                                   \
  X(cuMemExportToShareableHandle)                                                                  \
  X(cuMemGetAllocationGranularity)                                                                 \
  X(cuMemGetHandleForAddressRange)                                                                 \
  X(cuMemImportFromShareableHandle)                                                                \
  X(cuMemMap)                                                                                      \
  X(cuMemRelease)                                                                                  \
  X(cuMemSetAccess)                                                                                \
  X(cuMemUnmap)                                                                                    \
  X(cuPointerSetAttribute)                                                                         \
  X(cuPointerGetAttributes)                                                                        \
  X(cuStreamBatchMemOp)                                                                            \
  X(cuStreamGetCaptureInfo_v2)                                                                     \
  X(cuStreamGetCtx)                                                                                \
  X(cuStreamIsCapturing)                                                                           \
  X(cuStreamQuery)                                                                                 \
  X(cuThreadExchangeStreamCaptureMode)
/* These came with CUDA 12. An older driver must still be asked what memory is, to be refused. */
#define PCOMM_DRIVER_12_CALLS(X) X(cuCtxGetId) X(cuLaunchKernelEx) X(cuStreamGetId)
#if CUDA_VERSION >= 12020
#define PCOMM_MULTICAST_CALLS(X)                                                                   \
  X(cuMulticastAddDevice)                                                                          \
  X(cuMulticastBindMem) X(cuMulticastCreate) X(cuMulticastGetGranularity) X(cuMulticastUnbind)
#else
#define PCOMM_MULTICAST_CALLS(X)
#endif

#define PCOMM_DECLARE_CALL(name) __typeof__(name) *(name);

typedef struct {
  atomic_bool loaded;
  bool has_12, has_multicast;
  PCOMM_DRIVER_CALLS(PCOMM_DECLARE_CALL)
  PCOMM_DRIVER_12_CALLS(PCOMM_DECLARE_CALL)
  PCOMM_MULTICAST_CALLS(PCOMM_DECLARE_CALL)
} pcomm_driver_table;

extern pcomm_driver_table pcomm_driver;

/* Looks among the loaded libraries, and fills in the table if the driver is there. */
bool pcomm_find_driver(void);

/* Whether the program has loaded the driver. From then on the table is filled in. */
static inline bool pcomm_has_driver(void) {
  return pcomm_driver.loaded || pcomm_find_driver();
}

void pcomm_error_set_driver(CUresult code, const char *call) PCOMM_COLD;

static inline pcomm_status pcomm_driver_status(CUresult code, const char *call) {
  if (code == CUDA_SUCCESS) return PCOMM_OK;
  pcomm_error_set_driver(code, call);
  return PCOMM_ERR_CUDA;
}

#define PCOMM_DRIVER(function, ...)                                                                \
  pcomm_driver_status(pcomm_driver.function(__VA_ARGS__), #function)

#endif
