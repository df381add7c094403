/* Settings: one table of names, types, defaults and help. */
#ifndef PCOMM_BASE_SETTINGS_H
#define PCOMM_BASE_SETTINGS_H

#include <stdbool.h>

#include "base/error.h"

#define PCOMM_SETTING_TEXT 256

/* In order of preference. */
typedef enum {
  PCOMM_ROUTE_SELF,
  PCOMM_ROUTE_MEMORY,
  PCOMM_ROUTE_CMA, /* to users, a part of shm */
  PCOMM_ROUTE_SHM,
  PCOMM_ROUTE_MPI,
  PCOMM_ROUTE_PORT,
  PCOMM_ROUTE_STAGED,
  PCOMM_ROUTE_COUNT
} pcomm_route_id;

/* As users know them. It ends with NULL. */
extern const char *const pcomm_route_names[PCOMM_ROUTE_COUNT];

/* A route's place among those names. */
static inline unsigned pcomm_route_choice(pcomm_route_id id) {
  return id - (id > PCOMM_ROUTE_CMA);
}

typedef enum {
  PCOMM_GPU_WAIT_AUTO,
  PCOMM_GPU_WAIT_SPIN,
  PCOMM_GPU_WAIT_STREAM,
  PCOMM_GPU_WAIT_HOST
} pcomm_gpu_wait;

/* In order of preference. */
typedef enum {
  PCOMM_TRANSPORT_COPY,
  PCOMM_TRANSPORT_VERBS,
  PCOMM_TRANSPORT_LIBFABRIC,
  PCOMM_TRANSPORT_MPI,
  PCOMM_TRANSPORT_COUNT
} pcomm_transport_id;

extern const char *const pcomm_transport_names[PCOMM_TRANSPORT_COUNT + 1];

typedef enum { PCOMM_PROXY_NEAR_GPU, PCOMM_PROXY_INHERIT } pcomm_proxy_cores;

/* "auto", for a number whose default it is. */
#define PCOMM_SETTING_AUTO UINT64_MAX

/* Plain data, so that rank 0 can broadcast it. Every number is a uint64_t. */
typedef struct {
  uint64_t timeout, warn_after; /* nanoseconds */
  uint64_t routes;              /* a bit for each pcomm_route_choice */
  uint64_t ranks_per_node;
  uint64_t shm_limit, slot_limit;
  uint64_t packet_limit;
  uint64_t packet_tile, copy_tile;
  uint64_t blocks;
  uint64_t gpu_wait, early_launch;
  uint64_t transports; /* a bit for each pcomm_transport_id */
  uint64_t port_packet_limit, port_piece, transfer_limit;
  uint64_t proxy_cores, gpu_direct;
  uint64_t proof_timeout; /* nanoseconds */
  uint64_t verbs_gid, verbs_traffic_class, verbs_pkey, verbs_service_level;
  char libfabric_provider[PCOMM_SETTING_TEXT], libfabric_devices[PCOMM_SETTING_TEXT];
  char verbs_devices[PCOMM_SETTING_TEXT];
  char interface[PCOMM_SETTING_TEXT];
  char trace[PCOMM_SETTING_TEXT];
  uint64_t trace_buffer;
  uint64_t multicast;
} pcomm_settings;

static inline bool pcomm_route_allowed(const pcomm_settings *settings, pcomm_route_id id) {
  return id == PCOMM_ROUTE_SELF || settings->routes >> pcomm_route_choice(id) & 1;
}

typedef enum {
  PCOMM_SETTING_SECONDS, /* kept as nanoseconds */
  PCOMM_SETTING_NUMBER,
  PCOMM_SETTING_BYTES,  /* a number, which messages and the manual call bytes */
  PCOMM_SETTING_CHOICE, /* one of `choices`, kept as its index */
  PCOMM_SETTING_SET,    /* some of `choices`, comma-separated, kept as bits */
  PCOMM_SETTING_STRING, /* kept in a char[PCOMM_SETTING_TEXT] */
  PCOMM_SETTING_FOLDER  /* the same, with a leading ~ or $NAME expanded; or on, or off */
} pcomm_setting_type;

typedef struct {
  const char *key; /* the MPI_Info key; in capitals, the environment variable */
  pcomm_setting_type type;
  size_t offset;
  const char *initial;
  const char *help;
  uint64_t least, most;
  const char *const *choices; /* ends with NULL */
  bool per_rank;              /* a rank's own value wins over rank 0's */
} pcomm_setting;

/* Ends with a NULL key. */
extern const pcomm_setting pcomm_setting_table[];

void pcomm_setting_variable(const pcomm_setting *setting, char name[PCOMM_SETTING_TEXT]);

/* Reads defaults, then `info`, then the environment. A bad value keeps its default, and the first
 * one is reported. */
pcomm_status pcomm_settings_read(MPI_Info info, pcomm_settings *settings);

/* The `per_rank` settings that one rank has been given. */
typedef struct {
  uint64_t given; /* a bit for each place in the table */
  pcomm_settings values;
} pcomm_own_settings;

pcomm_status pcomm_settings_read_own(MPI_Info info, pcomm_own_settings *own);
void pcomm_settings_apply_own(const pcomm_own_settings *own, pcomm_settings *settings);

/* Takes away the routes and the transport that travel by MPI. */
void pcomm_settings_leave_out_mpi(pcomm_settings *settings);
#define PCOMM_NO_MPI_BY_ID "a context by id sends nothing by MPI"

/* Writes a line on stderr for each variable, and each key of `info`, that looks like a misspelt
 * setting. A process says each line once. */
pcomm_status pcomm_settings_check_names(MPI_Info info);

#endif
