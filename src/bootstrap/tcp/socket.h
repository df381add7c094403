/* Frames on a socket. No call blocks. The first failure is kept in `error`, and ends all traffic.
 */
#ifndef PCOMM_BOOTSTRAP_TCP_SOCKET_H
#define PCOMM_BOOTSTRAP_TCP_SOCKET_H

#include "bootstrap/bootstrap.h"
#include "bootstrap/tcp/id.h"

/* Later versions must keep the header, the first three kinds and PCOMM_FRAME_LEFT, so that a mixed
 * job is told so. */
typedef enum {
  PCOMM_FRAME_HELLO = 0x70636f00, /* a rank's first: a pcomm_hello */
  PCOMM_FRAME_WELCOME,            /* the hub's first: the other half of the secret */
  PCOMM_FRAME_REFUSED,            /* or this, if the password is wrong */
  PCOMM_FRAME_LEFT,    /* `peer`, or -1, has left; `tag` is a status, and the data its text */
  PCOMM_FRAME_MISSING, /* `peer` is the lowest rank that has yet to join, or -1 */
  PCOMM_FRAME_MESSAGE, /* to `peer`; once the hub has passed it on, from `peer` */
  PCOMM_FRAME_RECEIPT  /* likewise: a synchronous message has been received */
} pcomm_frame_kind;

typedef struct {
  int32_t kind, peer, tag;
  int32_t transfer; /* the sender's, if it waits for a receipt; or -1 */
  uint32_t bytes;   /* of data, which follow */
} pcomm_frame;

typedef struct {
  char password[PCOMM_SECRET_DIGITS];
  int32_t version, rank, size;
} pcomm_hello;

/* Zero is a closed one. */
typedef struct {
  bool open;
  int descriptor;
  int error; /* an errno; ECONNRESET at the end of the input */
  PCOMM_ARRAY(char) out;
  size_t filled;
  struct {
    pcomm_frame frame;
    char data[PCOMM_BOOTSTRAP_CHUNK + 1]; /* a NUL follows what has arrived */
  } in;
} pcomm_socket;

/* Takes over a descriptor that does not block. */
void pcomm_socket_open(pcomm_socket *socket, int descriptor);
/* Accepts a closed one. */
void pcomm_socket_close(pcomm_socket *socket);

/* Adds a frame to `out`; and writes as much of that as the socket takes. */
void pcomm_socket_queue(pcomm_socket *socket, pcomm_frame frame, const void *data);
void pcomm_socket_flush(pcomm_socket *socket);
/* True if `in` holds the next frame, which stays until this is called again. */
bool pcomm_socket_read(pcomm_socket *socket);

#endif
