#include "net/fabric/domain.h"

#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/pages.h"
#include "bootstrap/nodes.h"

/* FI_OPT_CUDA_API_PERMITTED, which headers before 1.18 lack. */
#define CUDA_API_PERMITTED 10
#define COMPLETIONS_AT_ONCE 16

#define CALL(self, function, ...)                                                                  \
  PCOMM_TRY(pcomm_fabric_status(function(__VA_ARGS__), #function, (self)->name.text))

/* ---- Finding and opening ---- */

/* A context by id has no MPI to fall back on, so TCP serves where there is no NIC, and on one node,
 * where Slingshot cannot be opened. */
static pcomm_status list_ports(const pcomm_context *context, pcomm_nic_ports *ports) {
  const char *provider = context->settings.libfabric_provider;
  if (*provider || !context->by_id) return pcomm_fabric_list(provider, ports);
  if (context->nodes->leaders.count > 1 && pcomm_fabric_list("", ports) == PCOMM_OK)
    return PCOMM_OK;
  return pcomm_fabric_list("tcp", ports);
}

static pcomm_status find_nics(const pcomm_context *context, pcomm_nic_wish wish,
                              pcomm_nic_choices *choices) {
  const char *provider = context->settings.libfabric_provider;
  pcomm_nic_ports ports = {0};
  wish.setting = "PCOMM_LIBFABRIC_DEVICES";
  wish.wanted = context->settings.libfabric_devices;
  pcomm_status status = list_ports(context, &ports);
  if (context->by_id && !*wish.wanted && ports.count && !strcmp(ports.at->provider, "tcp")) {
    wish.setting = "PCOMM_INTERFACE";
    wish.wanted = context->interface;
  }
  /* To a peer on another machine, a loopback address names something else. */
  if (!*wish.wanted && context->nodes->machine.count < (size_t)context->size)
    for (size_t i = 0; i < ports.count; i++)
      ports.at[i].active &= strcmp(ports.at[i].device, "lo") != 0;
  if (status == PCOMM_OK) status = pcomm_nic_choose(&ports, &wish, choices);
  free(ports.at);
  if (status != PCOMM_OK && (*provider || *wish.wanted))
    pcomm_say("rank %d does without libfabric: %s", context->rank, pcomm_error_text());
  return status;
}

/* A provider that calls CUDA could be held up behind the kernel that waits for it. */
static bool keep_out_of_cuda(const pcomm_fabric *self) {
  const bool permitted = false;
  return !fi_setopt(&self->endpoint->fid, FI_OPT_ENDPOINT, CUDA_API_PERMITTED, &permitted,
                    sizeof permitted);
}

static pcomm_status open_endpoint(pcomm_fabric *self) {
  struct fi_av_attr addresses = {.type = FI_AV_TABLE};
  struct fi_cq_attr completions = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_NONE};
  size_t length = sizeof self->address;
  PCOMM_TRY(pcomm_fabric_status(pcomm_fi.fabric(self->info->fabric_attr, &self->fabric, NULL),
                                "fi_fabric", self->name.text));
  CALL(self, fi_domain, self->fabric, self->info, &self->domain, NULL);
  CALL(self, fi_av_open, self->domain, &addresses, &self->addresses, NULL);
  CALL(self, fi_cq_open, self->domain, &completions, &self->completions, NULL);
  CALL(self, fi_endpoint, self->domain, self->info, &self->endpoint, NULL);
  CALL(self, fi_ep_bind, self->endpoint, &self->addresses->fid, 0);
  CALL(self, fi_ep_bind, self->endpoint, &self->completions->fid, FI_TRANSMIT | FI_RECV);
  self->takes_device_memory = self->info->caps & FI_HMEM && keep_out_of_cuda(self);
  CALL(self, fi_enable, self->endpoint);
  CALL(self, fi_getname, &self->endpoint->fid, self->address, &length);
  return PCOMM_OK;
}

static pcomm_status open_nic(pcomm_context *context, const pcomm_nic_port *port, void **interface) {
  pcomm_fabric *self;
  PCOMM_TRY(PCOMM_ALLOC(self, 1));
  *interface = self;
  *self = (pcomm_fabric){
      .lock = PTHREAD_MUTEX_INITIALIZER, .context = context, .name = pcomm_name_nic(port)};
  if (!context->settings.gpu_direct ||
      pcomm_fabric_describe(port, FI_HMEM, &self->info) != PCOMM_OK)
    PCOMM_TRY(pcomm_fabric_describe(port, 0, &self->info));
  self->info->tx_attr->op_flags = 0; /* only writes need the level that was asked for */
  return open_endpoint(self);
}

/* In this order nothing is in use, which is all that could make a close fail. */
static void close_nic(void *interface) {
  pcomm_fabric *self = interface;
  if (self->endpoint) (void)fi_close(&self->endpoint->fid);
  if (self->completions) (void)fi_close(&self->completions->fid);
  if (self->addresses) (void)fi_close(&self->addresses->fid);
  if (self->domain) (void)fi_close(&self->domain->fid);
  if (self->fabric) (void)fi_close(&self->fabric->fid);
  if (self->info) pcomm_fi.freeinfo(self->info);
  for (pcomm_fabric_requests *next; self->closed; self->closed = next) {
    next = self->closed->next;
    free(self->closed);
  }
  free(self->peers.at);
  free(self);
}

pcomm_status pcomm_fabric_reach(pcomm_fabric *fabric, const char *address, fi_addr_t *handle) {
  pcomm_fabric_peer peer;
  for (size_t i = 0; i < fabric->peers.count; i++) {
    *handle = fabric->peers.at[i].handle;
    if (!memcmp(fabric->peers.at[i].address, address, sizeof peer.address)) return PCOMM_OK;
  }
  PCOMM_TRY(PCOMM_RESERVE(fabric->peers, 1));
  memcpy(peer.address, address, sizeof peer.address);
  const int inserted = fi_av_insert(fabric->addresses, peer.address, 1, &peer.handle, 0, NULL);
  PCOMM_TRY(pcomm_fabric_status(inserted ? inserted : -FI_EADDRNOTAVAIL, "fi_av_insert",
                                fabric->name.text));
  *handle = peer.handle;
  fabric->peers.at[fabric->peers.count++] = peer;
  return PCOMM_OK;
}

/* ---- Memory ---- */

static pcomm_status make_region(pcomm_fabric *self, struct fi_mr_attr *shape,
                                struct fid_mr **region) {
  shape->requested_key = ++self->keys;
  CALL(self, fi_mr_regattr, self->domain, shape, 0, region);
  if (!(self->info->domain_attr->mr_mode & FI_MR_ENDPOINT)) return PCOMM_OK;
  CALL(self, fi_mr_bind, *region, &self->endpoint->fid, 0);
  CALL(self, fi_mr_enable, *region);
  return PCOMM_OK;
}

static pcomm_status make_key(pcomm_fabric *self, struct fi_mr_attr *shape, pcomm_key *key) {
  struct fid_mr *region = NULL;
  const pcomm_status status = make_region(self, shape, &region);
  if (status != PCOMM_OK) {
    if (region) (void)fi_close(&region->fid); /* nothing uses it */
    return status;
  }
  const bool by_address = self->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
  key->registration = region;
  key->local = (uintptr_t)fi_mr_desc(region);
  key->remote =
      (pcomm_remote_key){fi_mr_key(region), by_address ? 0 : (uintptr_t)shape->mr_iov->iov_base};
  return PCOMM_OK;
}

/* The provider makes a dma-buf of its own, if it wants one. */
static pcomm_status expose(const pcomm_fabric *self, const pcomm_gpu *gpu, void *data, size_t bytes,
                           bool *flush) {
  const size_t page = pcomm_page_size(), lead = (uintptr_t)data % page;
  int buffer = -1;
  if (!self->takes_device_memory)
    return PCOMM_FAIL(PCOMM_ERR_UNSUPPORTED, "%s cannot carry device memory without calling CUDA",
                      self->name.text);
  PCOMM_TRY(PCOMM_ON_GPU(
      gpu, pcomm_cuda_expose(data, lead, pcomm_round_up(lead + bytes, page), &buffer, flush)));
  if (buffer >= 0) (void)close(buffer);
  return PCOMM_OK;
}

static pcomm_status register_memory(void *interface, const pcomm_gpu *gpu, void *data, size_t bytes,
                                    bool replayed, pcomm_key *key) {
  pcomm_fabric *self = interface;
  const struct iovec whole = {data, bytes};
  /* On Slingshot, each region that peers may write takes a share of the device. */
  const bool written = gpu || !replayed;
  struct fi_mr_attr shape = {.mr_iov = &whole,
                             .iov_count = 1,
                             .access =
                                 FI_SEND | FI_RECV | FI_WRITE | (written ? FI_REMOTE_WRITE : 0)};
  *key = (pcomm_key){0};
  if (!gpu) return PCOMM_LOCKED(self, make_key(self, &shape, key));
  PCOMM_TRY(expose(self, gpu, data, bytes, &key->flush));
  shape.iface = FI_HMEM_CUDA;
  shape.device.cuda = gpu->device.ordinal;
  return PCOMM_ON_GPU(gpu, PCOMM_LOCKED(self, make_key(self, &shape, key)));
}

/* It fails only while a failed context has left it in use, and then it goes with the domain. */
static void deregister(void *interface, void *registration) {
  struct fid_mr *region = registration;
  (void)PCOMM_LOCKED((pcomm_fabric *)interface, ((void)fi_close(&region->fid), PCOMM_OK));
}

/* ---- Completions ---- */

/* An error that belongs to no request is about a peer, whose waiter has a deadline. */
static pcomm_status take_error(pcomm_fabric *self) {
  struct fi_cq_err_entry error = {0};
  char detail[PCOMM_CAUSE_BYTES / 2] = "";
  const ssize_t count = fi_cq_readerr(self->completions, &error, 0);
  if (count != 1)
    return pcomm_fabric_status(count == -FI_EAGAIN ? 0 : count, "fi_cq_readerr", self->name.text);
  pcomm_fabric_request *request = error.op_context;
  if (!request) return PCOMM_OK;
  pcomm_fabric_requests *owner = request->owner;
  request->posted = false;
  if (owner->failure[0]) return PCOMM_OK;
  const char *text =
      fi_cq_strerror(self->completions, error.prov_errno, error.err_data, detail, sizeof detail);
  (void)snprintf(owner->failure, sizeof owner->failure, "%s rank %d failed on %s: %.80s (%.99s)",
                 request->what, owner->peer, self->name.text, pcomm_fi.strerror(abs(error.err)),
                 text ? text : "");
  return PCOMM_OK;
}

static bool is_held(const pcomm_fabric_requests *requests) {
  for (size_t i = 0; i < requests->count; i++)
    if (requests->at[i].posted) return true;
  return false;
}

static void free_closed(pcomm_fabric *self) {
  for (pcomm_fabric_requests **place = &self->closed, *one; (one = *place);) {
    if (is_held(one)) {
      place = &one->next;
      continue;
    }
    *place = one->next;
    free(one);
  }
}

pcomm_status pcomm_fabric_poll(pcomm_fabric *fabric) {
  struct fi_cq_tagged_entry done[COMPLETIONS_AT_ONCE];
  const ssize_t count = fi_cq_read(fabric->completions, done, COMPLETIONS_AT_ONCE);
  fabric->polled = true;
  if (count == -FI_EAGAIN) return PCOMM_OK;
  if (count == -FI_EAVAIL) return take_error(fabric);
  for (ssize_t i = 0; i < count; i++) {
    pcomm_fabric_request *request = done[i].op_context;
    request->data = done[i].data;
    request->posted = false;
  }
  return pcomm_fabric_status(count, "fi_cq_read", fabric->name.text);
}

/* No transfer may advance once the context has failed: its memory may be the program's again. */
void pcomm_fabric_discard(pcomm_fabric *fabric, pcomm_fabric_requests *requests) {
  for (pcomm_fabric_request *one = requests->at; one < requests->at + requests->count; one++)
    if (one->posted) (void)fi_cancel(&fabric->endpoint->fid, one); /* it may be too late */
  if (is_held(requests) && !pcomm_context_failed(fabric->context))
    (void)pcomm_fabric_poll(fabric); /* a failure shows in the next */
  requests->next = fabric->closed;
  fabric->closed = requests;
  free_closed(fabric);
}

/* A peer's transfer may need this end to answer, or to send a lost packet again, after this end has
 * seen all of its own complete. */
static pcomm_status poll_if_unpolled(pcomm_fabric *self) {
  const pcomm_status status = self->polled ? PCOMM_OK : pcomm_fabric_poll(self);
  self->polled = false;
  return status;
}

static pcomm_status progress(void *interface) {
  pcomm_fabric *self = interface;
  return PCOMM_LOCKED(self, poll_if_unpolled(self));
}

const pcomm_interface_ops pcomm_fabric_ops = {.find = find_nics,
                                              .open = open_nic,
                                              .progress = progress,
                                              .close = close_nic,
                                              .register_memory = register_memory,
                                              .deregister = deregister};
