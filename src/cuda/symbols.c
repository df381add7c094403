#include "cuda/symbols.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define TEXT(name) #name
#define LOOK_UP(name) found &= (*(void **)&pcomm_driver.name = dlsym(library, TEXT(name))) != NULL;

enum { SEARCH_ON, SEARCH_FOUND, SEARCH_UNCHANGED };

pcomm_driver_table pcomm_driver;

/* The loader's count of libraries ever loaded, at the last search that found no driver. */
static atomic_ullong searched;

static int is_driver(struct dl_phdr_info *library, size_t size, void *loads) {
  (void)size;
  *(unsigned long long *)loads = library->dlpi_adds;
  if (library->dlpi_adds == searched) return SEARCH_UNCHANGED;
  return strstr(library->dlpi_name, "libcuda.so") ? SEARCH_FOUND : SEARCH_ON;
}

static bool fill_table(void *library) {
  bool found = true;
  PCOMM_DRIVER_12_CALLS(LOOK_UP)
  pcomm_driver.has_12 = found;
  PCOMM_MULTICAST_CALLS(LOOK_UP)
  pcomm_driver.has_multicast = found;
  found = true;
  PCOMM_DRIVER_CALLS(LOOK_UP)
  return found;
}

bool pcomm_find_driver(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  /* dlopen would search the file system before it said no. */
  unsigned long long loads = 0;
  if (dl_iterate_phdr(is_driver, &loads) != SEARCH_FOUND) {
    searched = loads;
    return false;
  }
  (void)pthread_mutex_lock(&lock); /* a default mutex fails only when misused */
  void *library = pcomm_driver.loaded ? NULL : dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (library) pcomm_driver.loaded = fill_table(library);
  (void)pthread_mutex_unlock(&lock);
  return pcomm_driver.loaded;
}

void pcomm_error_set_driver(CUresult code, const char *call) {
  const char *name = NULL;
  if (pcomm_driver.cuGetErrorName(code, &name) != CUDA_SUCCESS) name = "an unknown error";
  pcomm_error_set("%s failed: %s (%d)", call, name, (int)code);
}
