/* The kernel to which device.f90 passes its slots. */
#include <pcomm/slot.h>

static __global__ void copy_kernel(pcomm_slot_handle slot, int *array, bool into_slot) {
  int *data = (int *)pcomm_slot_data(&slot);
  if (into_slot)
    data[threadIdx.x] = array[threadIdx.x];
  else
    array[threadIdx.x] = data[threadIdx.x];
}

extern "C" cudaError_t copy_slot(pcomm_slot_handle *slot, int *array, int count, bool into_slot,
                                 cudaStream_t stream) {
  void *arguments[] = {slot, &array, &into_slot};
  return cudaLaunchKernel((void *)copy_kernel, 1, count, arguments, 0, stream);
}
