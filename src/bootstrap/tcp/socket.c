#include "bootstrap/tcp/socket.h"

#include <netinet/tcp.h>
#include <unistd.h>

/* A machine that vanishes closes nothing, and firewalls forget idle connections. Linux would first
 * probe after two hours. The peer's kernel answers, so a suspended process is not given up. */
#define IDLE_SECONDS 60
#define PROBE_EVERY_SECONDS 30
#define PROBES 8

void pcomm_socket_open(pcomm_socket *socket, int descriptor) {
  *socket = (pcomm_socket){.open = true, .descriptor = descriptor};
  /* These are only helps, which rank 0's own pair of sockets neither takes nor needs. */
  (void)setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  (void)setsockopt(descriptor, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
  (void)setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, &(int){IDLE_SECONDS}, sizeof(int));
  (void)setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, &(int){PROBE_EVERY_SECONDS},
                   sizeof(int));
  (void)setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPCNT, &(int){PROBES}, sizeof(int));
}

void pcomm_socket_close(pcomm_socket *socket) {
  if (!socket->open) return;
  (void)shutdown(socket->descriptor, SHUT_RDWR); /* a forked child may hold it too */
  (void)close(socket->descriptor);
  free(socket->out.at);
  *socket = (pcomm_socket){0};
}

void pcomm_socket_queue(pcomm_socket *socket, pcomm_frame frame, const void *data) {
  if (!socket->open || socket->error) return;
  if (PCOMM_RESERVE(socket->out, sizeof frame + frame.bytes) != PCOMM_OK) {
    socket->error = ENOMEM;
    return;
  }
  char *end = socket->out.at + socket->out.count;
  memcpy(end, &frame, sizeof frame);
  if (data) memcpy(end + sizeof frame, data, frame.bytes);
  socket->out.count += sizeof frame + frame.bytes;
}

static bool may_pass(int error) {
  return error == EAGAIN || error == EINTR;
}

void pcomm_socket_flush(pcomm_socket *socket) {
  if (!socket->out.count || socket->error) return;
  const ssize_t sent = send(socket->descriptor, socket->out.at, socket->out.count, MSG_NOSIGNAL);
  if (sent >= 0) {
    socket->out.count -= (size_t)sent;
    memmove(socket->out.at, socket->out.at + sent, socket->out.count);
  } else if (errno == EPIPE || errno == ECONNRESET) {
    socket->out.count = 0; /* reading finds the end too, after the peer's last words */
  } else if (!may_pass(errno)) {
    socket->error = errno;
  }
}

bool pcomm_socket_read(pcomm_socket *socket) {
  const pcomm_frame *frame = &socket->in.frame;
  while (socket->open && !socket->error) {
    const size_t wanted = sizeof *frame + (socket->filled < sizeof *frame ? 0 : frame->bytes);
    if (wanted > sizeof *frame + PCOMM_BOOTSTRAP_CHUNK) {
      socket->error = EPROTO;
    } else if (socket->filled == wanted) {
      socket->in.data[frame->bytes] = 0;
      socket->filled = 0;
      return true;
    } else {
      const ssize_t got = recv(socket->descriptor, (char *)&socket->in + socket->filled,
                               wanted - socket->filled, 0);
      if (got < 0 && may_pass(errno)) break;
      if (got > 0)
        socket->filled += (size_t)got;
      else
        socket->error = got ? errno : ECONNRESET;
    }
  }
  return false;
}
