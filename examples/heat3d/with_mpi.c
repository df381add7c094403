/* The time loop with MPI persistent requests. One kernel packs all faces straight into pinned
 * memory, and one unpacks them; or, fused, the stencil kernel does both. A face that a rank would
 * send to itself stays on the device. */
#include "heat.h"

typedef struct {
  faces faces;
  MPI_Request requests[12];
  int count;
} mpi_halo;

static bool is_to_self(const heat *h, int n) {
  return h->block.ranks[n / 2] == 1;
}

/* One message each way, which begins with face `n`. */
static void add_requests(const heat *h, mpi_halo *halo, int n, int count) {
  MPI_Comm comm = h->block.comm;
  void *in = halo->faces.in[n].buffer, *out = halo->faces.out[n].buffer;
  int source, dest;
  MPI_Cart_shift(comm, n / 2, n % 2 ? 1 : -1, &source, &dest);
  MPI_Recv_init(in, count, MPI_DOUBLE, source, n, comm, &halo->requests[halo->count++]);
  MPI_Send_init(out, count, MPI_DOUBLE, dest, n, comm, &halo->requests[halo->count++]);
}

/* A dimension's two faces lie together, and travel as one message if they have one peer. */
static void halo_create(const heat *h, mpi_halo *halo) {
  *halo = (mpi_halo){0};
  for (int n = 0; n < 6; n += 2) {
    int count = volume(h->edges.boxes[n]), ranks = h->block.ranks[n / 2];
    void *(*alloc)(size_t) = is_to_self(h, n) ? device.alloc : device.alloc_pinned;
    double *in = halo->faces.in[n].buffer = alloc(2 * (size_t)count * sizeof(double));
    double *out = halo->faces.out[n].buffer = alloc(2 * (size_t)count * sizeof(double));
    halo->faces.in[n + 1].buffer = in + count;
    halo->faces.out[n + 1].buffer = out + count;
    if (ranks > 1) add_requests(h, halo, n, ranks == 2 ? 2 * count : count);
    if (ranks > 2) add_requests(h, halo, n + 1, count);
  }
}

static void halo_free(mpi_halo *halo) {
  for (int i = 0; i < halo->count; i++)
    MPI_Request_free(&halo->requests[i]);
  for (int n = 0; n < 6; n += 2) {
    device.release(halo->faces.in[n].buffer);
    device.release(halo->faces.out[n].buffer);
  }
}

/* A face to self arrives by swapping its two buffers. */
static void halo_wait(const heat *h, mpi_halo *halo) {
  MPI_Status statuses[12];
  MPI_Waitall(halo->count, halo->requests, statuses);
  for (int n = 0; n < 6; n++) {
    if (!is_to_self(h, n)) continue;
    mailbox filled = halo->faces.out[n];
    halo->faces.out[n] = halo->faces.in[n];
    halo->faces.in[n] = filled;
  }
}

static void step(const heat *h, mpi_halo *halo, int from) {
  heat_pack(h, &halo->faces, from);
  if (halo->count) device.mark();
  /* A GPU gets the interior before the host blocks; the CPU does it once the messages are off. */
  if (h->overlap && device.is_gpu) heat_diffuse(h, &h->interior, from);
  if (halo->count) device.await_mark();
  MPI_Startall(halo->count, halo->requests);
  if (h->overlap && !device.is_gpu) heat_diffuse(h, &h->interior, from);
  halo_wait(h, halo);
  heat_unpack(h, &halo->faces, from);
  heat_diffuse(h, h->overlap ? &h->shell : &h->whole, from);
}

static void fused_step(const heat *h, mpi_halo *halo, int from) {
  if (halo->count) device.finish();
  MPI_Startall(halo->count, halo->requests);
  halo_wait(h, halo);
  heat_diffuse_fused(h, &halo->faces, from);
}

double solve_with_mpi(const heat *h) {
  mpi_halo halo;
  halo_create(h, &halo);
  if (h->fused) heat_pack(h, &halo.faces, 0);
  double started = clock_start();
  for (int n = 0; n < h->steps; n++)
    (h->fused ? fused_step : step)(h, &halo, n % 2);
  double seconds = clock_stop(started);
  halo_free(&halo);
  return seconds;
}
