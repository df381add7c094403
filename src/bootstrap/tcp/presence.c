#include "bootstrap/tcp/presence.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bootstrap/nodes.h"

/* Plain data. */
typedef struct {
  int32_t process, descriptor;
  uint64_t device, inode;
} file_name;

typedef enum { PRESENT, ABSENT, UNKNOWN } finding;

static finding look_for(const pcomm_blob *peer) {
  const file_name *name = (const file_name *)(void *)peer->data;
  char path[64];
  struct stat file;
  (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", name->process, name->descriptor);
  if (stat(path, &file)) return errno == ENOENT ? ABSENT : UNKNOWN;
  return file.st_dev == name->device && file.st_ino == name->inode ? PRESENT : ABSENT;
}

static pcomm_status hold_file(pcomm_presence *presence, file_name *name) {
  struct stat file;
  presence->descriptor = memfd_create("pcomm", MFD_CLOEXEC);
  presence->held = presence->descriptor >= 0;
  if (!presence->held) return PCOMM_FAIL_ERRNO(errno, "memfd_create");
  if (fstat(presence->descriptor, &file)) return PCOMM_FAIL_ERRNO(errno, "fstat");
  *name = (file_name){getpid(), presence->descriptor, file.st_dev, file.st_ino};
  return PCOMM_OK;
}

pcomm_status pcomm_presence_open(pcomm_context *context, pcomm_presence *presence) {
  pcomm_blobs *peers = &presence->peers;
  file_name own = {0};
  pcomm_status local = hold_file(presence, &own);
  const pcomm_status status =
      pcomm_swap_with(context, &local, &context->nodes->node, &own, sizeof own, peers, NULL);
  /* A file's absence says something only if it has been seen. */
  size_t seen = 0;
  for (size_t i = 0; i < peers->count; i++)
    if (peers->at[i].bytes == sizeof own && look_for(&peers->at[i]) == PRESENT)
      peers->at[seen++] = peers->at[i];
    else
      free(peers->at[i].data);
  peers->count = seen;
  return status == PCOMM_OK ? pcomm_agree(context, local) : status;
}

void pcomm_presence_end(pcomm_presence *presence) {
  if (presence->held) (void)close(presence->descriptor); /* nothing was written through it */
  presence->held = false;
}

bool pcomm_presence_has_ended(const pcomm_presence *presence, int rank, bool otherwise) {
  finding found = UNKNOWN;
  for (size_t i = 0; i < presence->peers.count; i++)
    if (presence->peers.at[i].peer == rank) found = look_for(&presence->peers.at[i]);
  return found == UNKNOWN ? otherwise : found == ABSENT;
}

void pcomm_presence_free(pcomm_presence *presence) {
  pcomm_blobs_free(&presence->peers);
}
