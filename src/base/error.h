/* The calling thread's last error. */
#ifndef PCOMM_BASE_ERROR_H
#define PCOMM_BASE_ERROR_H

#include <errno.h>
#include <stdbool.h>

#include <pcomm/pcomm.h>

#include "base/hints.h"

#define PCOMM_ERROR_SIZE 1024
#define PCOMM_PRINTF(text, first) __attribute__((format(printf, text, first)))

/* Sets the text, behind "pcomm: ". An argument may be the current text. */
void pcomm_error_set(const char *format, ...) PCOMM_PRINTF(1, 2) PCOMM_COLD;
/* The text without its "pcomm: ", to quote in another. */
const char *pcomm_error_text(void);
/* Writes one "pcomm: " line to stderr. */
void pcomm_say(const char *format, ...) PCOMM_PRINTF(1, 2);

/* Turn a failure of MPI, or of the C library with `number` in errno, into a text. */
void pcomm_error_set_mpi(int code, const char *call);
void pcomm_error_set_errno(int number, const char *call);

static inline pcomm_status pcomm_errno_status(int number, const char *call) {
  pcomm_error_set_errno(number, call);
  return number == ENOMEM ? PCOMM_ERR_NOMEM : PCOMM_ERR_SYSTEM;
}

/* A failure, kept while other calls may write over the last error. */
typedef struct {
  pcomm_status status;
  char text[PCOMM_ERROR_SIZE];
} pcomm_saved_error;

void pcomm_error_save(pcomm_saved_error *saved, pcomm_status status);
/* Returns the saved status, and makes a failure the last error again. */
pcomm_status pcomm_error_restore(const pcomm_saved_error *saved);

static inline pcomm_status pcomm_mpi_status(int code, const char *call) {
  if (__builtin_expect(code == MPI_SUCCESS, 1)) return PCOMM_OK;
  pcomm_error_set_mpi(code, call);
  return PCOMM_ERR_MPI;
}

/* PCOMM_ERR_STATE once MPI has been finalised, when almost any call of it would end the program. */
pcomm_status pcomm_mpi_alive(void);
/* For calls that take no context. MPI cannot say whether a session is open, so each context
 * vouches for it: with 1 when it is made, and -1 when it is freed. */
bool pcomm_mpi_running(void);
void pcomm_mpi_vouch(int change);

#define PCOMM_FAIL(status, ...) (pcomm_error_set(__VA_ARGS__), (status))
#define PCOMM_FAIL_ERRNO(number, call) pcomm_errno_status(number, call)
#define PCOMM_NO_MEMORY() PCOMM_FAIL(PCOMM_ERR_NOMEM, "out of host memory in %s", __func__)
#define PCOMM_MPI(function, ...) pcomm_mpi_status(function(__VA_ARGS__), #function)

#define PCOMM_TRY(call)                                                                            \
  do {                                                                                             \
    pcomm_status try_status = (call);                                                              \
    if (try_status != PCOMM_OK) return try_status;                                                 \
  } while (0)

#define PCOMM_NEED(pointer)                                                                        \
  do {                                                                                             \
    if (!(pointer)) return PCOMM_FAIL(PCOMM_ERR_ARG, "%s: %s is NULL", __func__, #pointer);        \
  } while (0)

#endif
