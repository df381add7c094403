/* What the module's calls cannot do in Fortran: convert views and MPI's handles. */
#include <stdlib.h>
#include <string.h>

#include <pcomm/slot.h>

#include "fortran/views.h"

_Static_assert(sizeof(MPI_Fint) == sizeof(int), "the module passes handles as integer(c_int)");
_Static_assert(sizeof(pcomm_slot_handle) == 3 * sizeof(void *), "moving.f90 mirrors it");
_Static_assert(sizeof(pcomm_id) == 256, "types.f90 mirrors PCOMM_ID_BYTES");
_Static_assert(sizeof(pcomm_patch) == sizeof(int64_t[4][PCOMM_MAX_RANK]),
               "patterns.f90 mirrors it");

/* ---- Contexts ---- */

/* `dims` is the number of Cartesian dimensions, or -1. */
pcomm_status pcomm_f_context_create(MPI_Fint handle, MPI_Fint info, pcomm_context **context,
                                    int *dims) {
  MPI_Comm comm = MPI_Comm_f2c(handle);
  int topology;
  *dims = -1;
  PCOMM_TRY(pcomm_context_create(comm, MPI_Info_f2c(info), context));
  PCOMM_TRY(mpi(MPI_Topo_test(comm, &topology)));
  return topology == MPI_CART ? mpi(MPI_Cartdim_get(comm, dims)) : PCOMM_OK;
}

pcomm_status pcomm_f_context_by_id(const char *text, int length, int rank, int size, MPI_Fint info,
                                   pcomm_context **context) {
  pcomm_id id = {{0}};
  if (length >= PCOMM_ID_BYTES) return refuse("the id is longer than any of pcomm_id_create's");
  memcpy(id.text, text, (size_t)length);
  return pcomm_context_create_by_id(&id, rank, size, MPI_Info_f2c(info), context);
}

/* ---- Datatypes ---- */

pcomm_status pcomm_f_half_type(bool is_bfloat, MPI_Fint *handle) {
  MPI_Datatype type;
  *handle = MPI_Type_c2f(MPI_DATATYPE_NULL);
  PCOMM_TRY(is_bfloat ? pcomm_type_bfloat16(&type) : pcomm_type_float16(&type));
  *handle = MPI_Type_c2f(type);
  return PCOMM_OK;
}

/* ---- Recording. With no `op`, a receive is not an accumulate. ---- */

#define NEGATIVE_COUNT "the count is negative"
#define NEGATIVE_CAPACITY "the capacity is negative"
#define SPACE_IS_SET "this call tells the kind of memory itself, so leave view%space alone"

pcomm_status pcomm_f_send(pcomm_channel *channel, const void *buf, int count, MPI_Fint type,
                          int dest, int tag) {
  if (count < 0) return refuse(NEGATIVE_COUNT);
  return pcomm_send_init(channel, buf, (size_t)count, MPI_Type_f2c(type), dest, tag);
}

pcomm_status pcomm_f_recv(pcomm_channel *channel, void *buf, int count, MPI_Fint type, int source,
                          int tag, const MPI_Fint *op) {
  if (count < 0) return refuse(NEGATIVE_COUNT);
  if (!op) return pcomm_recv_init(channel, buf, (size_t)count, MPI_Type_f2c(type), source, tag);
  return pcomm_accumulate_init(channel, buf, (size_t)count, MPI_Type_f2c(type), MPI_Op_f2c(*op),
                               source, tag);
}

pcomm_status pcomm_f_allreduce(pcomm_channel *channel, const void *send, void *recv, int count,
                               MPI_Fint type, MPI_Fint op) {
  if (count < 0) return refuse(NEGATIVE_COUNT);
  return pcomm_allreduce_init(channel, send, recv, (size_t)count, MPI_Type_f2c(type),
                              MPI_Op_f2c(op));
}

pcomm_status pcomm_f_send_view(pcomm_channel *channel, const pcomm_view *array, int dest, int tag) {
  c_view made;
  pcomm_status status = pcomm_f_make_message(array, &made);
  if (status == PCOMM_OK) status = pcomm_send_init_view(channel, &made.view, dest, tag);
  return release(&made, status);
}

pcomm_status pcomm_f_recv_view(pcomm_channel *channel, const pcomm_view *array, int source, int tag,
                               const MPI_Fint *op) {
  c_view made;
  pcomm_status status = pcomm_f_make_message(array, &made);
  if (status == PCOMM_OK)
    status = op ? pcomm_accumulate_init_view(channel, &made.view, MPI_Op_f2c(*op), source, tag)
                : pcomm_recv_init_view(channel, &made.view, source, tag);
  return release(&made, status);
}

pcomm_status pcomm_f_allreduce_view(pcomm_channel *channel, const pcomm_view *send,
                                    const pcomm_view *recv, MPI_Fint op) {
  c_view from, to = {0};
  pcomm_status status = pcomm_f_make_message(send, &from);
  if (status == PCOMM_OK) status = pcomm_f_make_message(recv, &to);
  if (status == PCOMM_OK)
    status = pcomm_allreduce_init_view(channel, &from.view, &to.view, MPI_Op_f2c(op));
  return release(&from, release(&to, status));
}

/* `first` is the array's dimension, from 1, that goes with the first Cartesian one. */
pcomm_status pcomm_f_halo(pcomm_channel *channel, int dims, const pcomm_view *array,
                          const int width[], int widths, pcomm_stencil stencil, const int *first,
                          const MPI_Fint *op) {
  if (dims >= 0 && widths != dims)
    return refuse("width must have one entry for each dimension of the Cartesian communicator");
  if (first && array->data && (*first < 1 || *first - 1 > array->rank - widths))
    return refuse("counted from `first`, the Cartesian dimensions do not fit the array's");
  c_view made;
  pcomm_status status = pcomm_f_make(array, first && array->data ? *first - 1 : 0, 1, &made);
  if (status == PCOMM_OK)
    status = op ? pcomm_halo_accumulate_init(channel, &made.view, width, stencil, MPI_Op_f2c(*op))
                : pcomm_halo_init(channel, &made.view, width, stencil);
  return release(&made, status);
}

/* `first` is the arrays' dimension, from 1, that goes with the pattern's first. The module has
 * reversed the pattern's dimensions, so that elements travel in array element order. */
pcomm_status pcomm_f_pattern(pcomm_channel *channel, const pcomm_pattern *pattern, int dims,
                             const pcomm_view arrays[], int count, int first, const MPI_Fint *op) {
  c_view *made = calloc((size_t)count + 1, sizeof *made);
  pcomm_view *views = calloc((size_t)count + 1, sizeof *views);
  pcomm_status status = made && views ? PCOMM_OK : PCOMM_ERR_NOMEM;
  if (status != PCOMM_OK) (void)pcomm_binding_fail(status, "no memory for the views");
  for (int i = 0; i < count && status == PCOMM_OK; i++) {
    const bool fits = first >= 1 && first - 1 <= arrays[i].rank - dims;
    status = fits || !arrays[i].data
                 ? pcomm_f_make(&arrays[i], fits ? first + dims - 2 : 0, -1, &made[i])
                 : refuse("counted from `first`, the pattern's dimensions do not fit the array's");
    views[i] = made[i].view;
  }
  if (status == PCOMM_OK)
    status = op ? pcomm_pattern_accumulate_init(channel, pattern, views, MPI_Op_f2c(*op))
                : pcomm_pattern_halo_init(channel, pattern, views);
  for (int i = 0; made && i < count; i++)
    (void)release(&made[i], status);
  free(made);
  free(views);
  return status;
}

/* ---- Counts and slots ---- */

pcomm_status pcomm_f_counted(pcomm_channel *channel, bool is_send, void *buf, int capacity,
                             size_t *count, MPI_Fint type, int peer, int tag) {
  if (capacity < 0) return refuse(NEGATIVE_CAPACITY);
  MPI_Datatype item = MPI_Type_f2c(type);
  return is_send ? pcomm_send_init_counted(channel, buf, (size_t)capacity, count, item, peer, tag)
                 : pcomm_recv_init_counted(channel, buf, (size_t)capacity, count, item, peer, tag);
}

pcomm_status pcomm_f_counted_view(pcomm_channel *channel, bool is_send, const pcomm_view *array,
                                  size_t *count, int peer, int tag) {
  if (array->space != PCOMM_SPACE_AUTO) return refuse(SPACE_IS_SET);
  c_view made;
  pcomm_status status = pcomm_f_make_message(array, &made);
  if (status == PCOMM_OK)
    status = pcomm_binding_counted(channel, &made.view, count, is_send, peer, tag);
  return release(&made, status);
}

pcomm_status pcomm_f_slot(pcomm_channel *channel, bool is_send, int capacity, size_t *count,
                          MPI_Fint type, pcomm_space space, int peer, int tag) {
  if (capacity < 0) return refuse(NEGATIVE_CAPACITY);
  MPI_Datatype item = MPI_Type_f2c(type);
  return is_send ? pcomm_send_init_slot(channel, (size_t)capacity, count, item, space, peer, tag)
                 : pcomm_recv_init_slot(channel, (size_t)capacity, count, item, space, peer, tag);
}

static pcomm_status check_message(const pcomm_channel *channel, int message) {
  size_t count;
  PCOMM_TRY(pcomm_channel_messages(channel, &count));
  if (message >= 1 && (size_t)message <= count) return PCOMM_OK;
  return refuse("the channel has no such message; Fortran counts them from 1");
}

pcomm_status pcomm_f_slot_handle(const pcomm_channel *channel, int message,
                                 pcomm_slot_handle *handle) {
  PCOMM_TRY(check_message(channel, message));
  const pcomm_status status = pcomm_slot_get_handle(channel, (size_t)message - 1, handle);
  if (status != PCOMM_ERR_ARG) return status;
  return refuse("that message is not a slot; Fortran counts them from 1");
}

void *pcomm_f_slot_data(const pcomm_slot_handle *handle) {
  return pcomm_slot_data(handle);
}

/* ---- Movables ---- */

pcomm_status pcomm_f_movable_view(pcomm_channel *channel, const pcomm_view *array) {
  const void *base;
  size_t bytes;
  PCOMM_TRY(pcomm_f_span(array, &base, &bytes));
  return pcomm_movable_init(channel, base, bytes);
}

pcomm_status pcomm_f_rebind_view(pcomm_channel *channel, size_t movable, const pcomm_view *declared,
                                 const pcomm_view *array) {
  const void *base;
  size_t bytes;
  PCOMM_TRY(pcomm_f_span(array, &base, &bytes));
  if (!declared->data) return refuse("the movable was declared by its address, so give an address");
  bool same = array->rank == declared->rank &&
              !memcmp(array->reserved, declared->reserved, sizeof array->reserved);
  for (int d = 0; same && d < array->rank; d++)
    same = array->extent[d] == declared->extent[d] &&
           (!bytes || array->extent[d] == 1 || array->stride[d] == declared->stride[d]);
  if (!same) return refuse("the array's type, shape or strides differ from the movable's");
  return pcomm_rebind(channel, movable, base);
}

/* ---- An allreduce with no channel. A Fortran context begins with the C one. ---- */

static pcomm_stream stream_of(const intptr_t *stream) {
  return stream ? (pcomm_stream)*stream : NULL;
}

pcomm_status pcomm_f_reduce(pcomm_context *const *context, const void *send, void *recv, int count,
                            const MPI_Fint *type, const MPI_Fint *op, const intptr_t *stream) {
  if (count < 0) return refuse(NEGATIVE_COUNT);
  return pcomm_allreduce(*context, send, recv, (size_t)count, MPI_Type_f2c(*type), MPI_Op_f2c(*op),
                         stream_of(stream));
}

pcomm_status pcomm_f_reduce_view(pcomm_context *const *context, const pcomm_view *send,
                                 const pcomm_view *recv, const MPI_Fint *op,
                                 const intptr_t *stream) {
  size_t sent, count;
  PCOMM_TRY(pcomm_f_count_contiguous(send, &sent));
  PCOMM_TRY(pcomm_f_count_contiguous(recv, &count));
  if (send->space != PCOMM_SPACE_AUTO || recv->space != PCOMM_SPACE_AUTO)
    return refuse(SPACE_IS_SET);
  if (sent != count || send->type != recv->type)
    return refuse("`send` and `recv` differ in their type or number of elements");
  return pcomm_allreduce(*context, send->data, recv->data, count, recv->type, MPI_Op_f2c(*op),
                         stream_of(stream));
}

pcomm_status pcomm_f_reduce_numbers(pcomm_context *const *context, const CFI_cdesc_t *send,
                                    const CFI_cdesc_t *recv, const MPI_Fint *op,
                                    const intptr_t *stream) {
  pcomm_view from, to;
  PCOMM_TRY(pcomm_f_view_of_numbers(send, &from));
  PCOMM_TRY(pcomm_f_view_of_numbers(recv, &to));
  return pcomm_f_reduce_view(context, &from, &to, op, stream);
}

/* An mpi_f08 handle is a struct of one integer, but each Fortran interface needs its own name. */
#define FOR_F08(name) extern __typeof__(name) name##_f08 __attribute__((alias(#name)))
FOR_F08(pcomm_f_reduce);
FOR_F08(pcomm_f_reduce_view);
FOR_F08(pcomm_f_reduce_numbers);

/* ---- Queries ---- */

pcomm_status pcomm_f_route(const pcomm_channel *channel, int message, const char **name) {
  PCOMM_TRY(check_message(channel, message));
  return pcomm_channel_route(channel, (size_t)message - 1, name);
}

/* The caller frees `text`, even after a failure. */
pcomm_status pcomm_f_print(const pcomm_channel *channel, char **text) {
  size_t length;
  *text = NULL;
  FILE *out = open_memstream(text, &length);
  pcomm_status status = out ? pcomm_channel_print(channel, out) : PCOMM_OK;
  if (!out || fclose(out))
    return pcomm_binding_fail(PCOMM_ERR_NOMEM, "no memory for the channel's description");
  return status;
}
