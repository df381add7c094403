/* What the channel and the routes share.
 *
 * A message is one end of a transfer. A link is the messages of one step that go one way between
 * two channels by one route. A route builds the wire of each of its links. Movers then replay
 * rounds: a packer, the host's or the GPU's, fills and empties the wires' slots, and a route may
 * add a carrier that takes them from there. */
#ifndef PCOMM_LINK_LINK_H
#define PCOMM_LINK_LINK_H

#include <pcomm/detail/event.h>
#include <pcomm/detail/fifo.h>
#include <pcomm/detail/flexible.h>
#include <pcomm/detail/gate.h>

#include "layout/buffer.h"
#include "region/arena.h"

/* Who touches the memory at one end. NOWHERE is for empty messages with nothing to order. */
typedef enum { PCOMM_SIDE_HOST, PCOMM_SIDE_DEVICE, PCOMM_SIDE_NOWHERE } pcomm_side;

typedef struct pcomm_message {
  /* Recorded. */
  pcomm_buffer buffer;
  bool is_send;
  bool exact;    /* both ends must have the same size, and the same `signature` */
  uint8_t op;    /* a pcomm_op; NONE but for accumulates */
  uint8_t side;  /* a pcomm_side */
  int peer, tag; /* tags below zero are pcomm's own */
  uint32_t step; /* a step begins when the one before it has ended */
  uint32_t signature;
  uint32_t group;   /* if not 0, it may overlap the channel's other messages with the same one */
  uint32_t scratch; /* if not 0, the layout counts from the beginning of that scratch memory */
  bool pinnable;    /* host memory that another process, or MPI, can copy to and from directly */
  bool is_slot;     /* the program has no buffer for it: commit gives the layout its base */
  bool counted;     /* its count travels. Pairing sets it in a plain send to a counted receive. */
  pcomm_count count;
  /* Agreed with the other end. */
  uint64_t bytes; /* what travels, or at most if it is counted: a receive may hold more */
  uint64_t room;  /* what the receiver holds */
  uint8_t peer_side;
  bool peer_near;  /* on this node */
  bool contiguous; /* at both ends, and not an accumulate */
  bool peer_pinnable;
  bool combined;                  /* the receiver accumulates */
  bool small;                     /* between two GPUs it goes as packets */
  uint32_t number, siblings;      /* its place among the sender's messages to this peer; how many */
  bool slot_sends, slot_receives; /* that end is a slot, and not an empty plain one */
  uint64_t packet_bytes;          /* if counted: the most that go as packets between two GPUs */
  uint32_t counted_tiles;         /* and the most tiles that it may have; a power of two */
  struct pcomm_message *partner;  /* the other end, if it is in this channel */
  uint32_t peer_channel;          /* the place of the other end's channel in its rank's set */
  bool same_gpu;                  /* for a message to this rank: its two channels have one GPU */
  /* Bound. */
  uint8_t ruled_out;                  /* a bit for each route that has failed, or is known to */
  bool short_of_memory;               /* one of those failed for want of it */
  const char *why[PCOMM_ROUTE_COUNT]; /* for each preferred route, why it was rejected; or NULL */
  struct pcomm_link *link;            /* NULL if nothing travels */
  uint64_t offset;               /* in a slot: of its header if it is counted, else of its data */
  uint64_t flags;                /* the offset of its tiles' flags, if each has one */
  uint32_t first_tile, end_tile; /* its tiles in the device's table */
  uint32_t tile;                 /* payload bytes in each tile on a device; a power of two */
  bool packets;
  bool sent_in_place, received_in_place; /* that end's program uses the link's own slots */
  const uint64_t *last_round;            /* if this end does: its packer's count of rounds */
  uint64_t packed,
      carried; /* if counted, for traces: the bytes that its packer and its carrier last moved */
} pcomm_message;

static inline uint64_t pcomm_header_bytes(const pcomm_message *message) {
  return message->counted ? PCOMM_HEADER_BYTES : 0;
}

/* Where a message's data lies in a slot. */
static inline uint64_t pcomm_data_offset(const pcomm_message *message) {
  return message->offset + pcomm_header_bytes(message);
}

static inline bool pcomm_in_place(const pcomm_message *message) {
  return message->is_send ? message->sent_in_place : message->received_in_place;
}

static inline bool pcomm_has_slot_end(const pcomm_message *message) {
  return message->slot_sends || message->slot_receives;
}

/* Whether a message has another end. */
static inline bool pcomm_has_peer(const pcomm_message *message) {
  return message->peer != MPI_PROC_NULL;
}

/* Whether it is part of an allreduce, or of a pattern's accumulate. Those may write what they send,
 * and a program's kernel does not send them one by one. */
static inline bool pcomm_is_reduction(const pcomm_message *message) {
  return message->tag == PCOMM_TAG_COLLECTIVE || message->tag == PCOMM_TAG_PATTERN_ACCUMULATE;
}

/* Whether a kernel that sends one message at a time leaves it to begin and end. */
static inline bool pcomm_goes_with_round(const pcomm_message *message) {
  return pcomm_is_reduction(message) || message->is_slot;
}

/* `why` must outlive the channel. */
static inline void pcomm_rule_out(pcomm_message *message, pcomm_route_id route, const char *why) {
  message->ruled_out |= (uint8_t)(1U << route);
  message->why[route] = why;
}

/* What a slot holds. pcomm_link_arrange gives each message its `offset`: the same one, from 8 up,
 * in PLAIN and FLAGGED, and twice that in PACKETS. What lies between messages means nothing. */
typedef enum {
  PCOMM_FORMAT_DIRECT,  /* no slot: the data goes straight from or to the program's buffer */
  PCOMM_FORMAT_PLAIN,   /* the payload; the route orders the accesses */
  PCOMM_FORMAT_FLAGGED, /* the same, and in the first 8 bytes the round number, written last */
  PCOMM_FORMAT_PACKETS, /* device ends only: each message's bytes as packets. Not for empty ones. */
  PCOMM_FORMAT_TILED    /* both ends on devices: packets, or a payload with a flag for each tile */
} pcomm_format;

/* One end's view of a link, which only its route writes. Pointers are valid on that end's side. */
typedef struct {
  pcomm_format format;
  char *slot;      /* round r uses slot + r % 2 * stride; 16-byte aligned; flags are 0 */
  uint64_t stride; /* 0 if there is one slot */
  bool flipped;    /* host ends only: it uses the other slot */
  /* The last round that the receiver has started; by then it has emptied the round before. The
   * receiver writes it, and the sender's wait awaits it. NULL if this end has no need to. */
  uint64_t *credit;
  /* If `ring.slots` is set, this end pushes {descriptor, round}: a receiver at the start of each
   * round, and a sender once its slot is full; or, with PACKETS or `pieces`, as it begins to fill
   * it. */
  pcomm_fifo_ring ring;
  uint64_t descriptor;
  /* Either may be NULL. This end's wait stops at `gate`, and its start opens `peer_gate`. */
  pcomm_gate *gate, *peer_gate;
  /* FLAGGED device ends only. If `pieces` is not 0, the payload travels as that many pieces of
   * `piece` bytes, from the first message on. A sender then flags each tile, at its message's
   * `flags`. A receiver has a flag for each piece, which says that it has come with all before it.
   */
  uint64_t pieces, piece;
} pcomm_wire;

#define PCOMM_PIECE_FLAG_BYTES 128

/* Where a piece's flag lies in an inbox. The last piece has the slot's own; the others' end it. */
static inline uint64_t pcomm_wire_flag(const pcomm_wire *wire, uint64_t piece) {
  return piece + 1 >= wire->pieces ? 0 : wire->stride - (piece + 1) * PCOMM_PIECE_FLAG_BYTES;
}

/* A shorter message is copied as MPI sends it. A longer one may be fetched later, straight from the
 * buffer that MPI was given. */
#define PCOMM_MPI_DIRECT_BYTES 4000

#define PCOMM_CARD_BYTES 328

typedef struct pcomm_link {
  pcomm_route_id route;
  bool is_send;
  uint8_t side, peer_side;
  int peer;
  uint32_t step;
  pcomm_message **messages; /* by `number`, so in the same order at both ends */
  size_t count;
  /* The first of this route's links that go the other way between the same two channels and sides,
   * or NULL. Its data proves in each round that the receiver has started, so no credit is needed.
   */
  struct pcomm_link *reverse;
  /* Set by a route whose two slots the program may use, before it arranges the link. */
  bool lends_to_sender, lends_to_receiver;
  pcomm_wire wire;
  void *state; /* the route's */
  /* During commit. */
  void *card; /* PCOMM_CARD_BYTES, 8-byte aligned: what the other end needs, to build its wire */
  pcomm_status status;
  const char *failure; /* NULL unless this end could not be built */
  /* The GPU packer's. Either may be NULL. */
  struct pcomm_completion *completion;
  pcomm_flag_cache *cache;
} pcomm_link;

/* Whether this end's wait needs anything of the other: data, or a credit. */
static inline bool pcomm_link_awaits(const pcomm_link *link) {
  return !link->is_send || !link->reverse;
}

/* The channel, as its routes see it. */
typedef struct {
  pcomm_context *context;
  uint32_t number;
  uint32_t commit;   /* the number of its set's first channel, which is the same on all ranks */
  pcomm_gpu *gpu;    /* NULL unless this rank's channel has device memory */
  uint32_t sharers;  /* ranks of the context that use this GPU, this one included */
  bool gated;        /* its GPU's waits for other ranks stop at gates, and do not spin */
  pcomm_arena arena; /* all the memory of its wires and movers */
  pcomm_shifts shifts;
  /* Movable 1 now lies on movable 0, which is only sent. Only pcomm_allreduce may do that. */
  bool aliased;
  bool mpi_checked; /* whoever runs its rounds has just called pcomm_mpi_alive */
} pcomm_channel_info;

/* What a test reports if it cannot tell yet whether a peer is late. */
#define PCOMM_LATE_UNKNOWN ((pcomm_cause){.what = PCOMM_AWAIT_SETUP})

/* A part of a step's rounds. Any function but `destroy` may be NULL. */
typedef struct pcomm_mover pcomm_mover;
typedef struct {
  pcomm_status (*start)(pcomm_mover *mover, pcomm_stream stream);
  pcomm_status (*wait)(pcomm_mover *mover, pcomm_stream stream);
  /* NULL unless it can do better than start, then wait. */
  pcomm_status (*exchange)(pcomm_mover *mover, pcomm_stream stream);
  /* If wait would have to wait for a peer, sets `late` to what for. */
  pcomm_status (*test)(pcomm_mover *mover, pcomm_stream stream, pcomm_cause *late);
  /* Between rounds: the layouts of some messages have moved. */
  void (*rebind)(pcomm_mover *mover);
  /* The context has failed: calls off all that can be. Returns false while MPI or a peer may still
   * touch the program's buffers. It may be called again. */
  bool (*call_off)(pcomm_mover *mover);
  /* Accepts a half-built mover. */
  void (*destroy)(pcomm_mover *mover);
} pcomm_mover_ops;

struct pcomm_mover {
  const pcomm_mover_ops *ops;
};

/* Each message takes the first route that neither refuses it nor has been ruled out. Only `refuse`
 * and `open` are needed. Memory comes from the channel's arena, and goes with it. */
typedef struct {
  /* Before pairing: rules itself out for messages that this end already knows it cannot carry. The
   * other ends hear of that, and give `peer_cannot` as the reason. */
  void (*inspect)(pcomm_channel_info *info, pcomm_message *messages, size_t count);
  const char *peer_cannot;
  /* NULL if it can carry the message; else why not, or "" if that goes without saying. Both ends
   * must give the same answer. */
  const char *(*refuse)(const pcomm_context *context, const pcomm_message *message);
  /* Whether a message gets a link to itself. Both ends must give the same answer. */
  bool (*alone)(const pcomm_message *message);
  /* Allocates this end of all the links, and fills in their cards. It sets `state`, if it has any,
   * before it can fail. A failure here or in `connect` rules the route out for those messages. */
  pcomm_status (*open)(pcomm_channel_info *info, pcomm_link *links, size_t count, void **state);
  /* Finishes one link's wire from the other end's card. Never waits for the peer. */
  pcomm_status (*connect)(pcomm_channel_info *info, pcomm_link *link, const void *card);
  /* These three are called only if there is a state. Once all ranks have connected: */
  void (*start)(void *state);
  /* Finishes this rank's traffic, before the ranks agree to free the channel. */
  void (*finish)(void *state);
  /* After that agreement, or a failure of the context. Accepts a half-built state. */
  void (*release)(void *state);
} pcomm_route;

/* The links that one mover serves: those of one step and side. */
typedef PCOMM_ARRAY(pcomm_link *) pcomm_links;
typedef PCOMM_ARRAY(const pcomm_message *) pcomm_messages;

/* The accumulates among them, in the order recorded. */
pcomm_status pcomm_links_accumulates(const pcomm_links *links, pcomm_messages *accumulates);

/* Sets the link's format and its messages' places. Returns a slot's size, a multiple of 128. */
uint64_t pcomm_link_arrange(pcomm_link *link, pcomm_format format, const pcomm_channel_info *info);

/* For a channel that is `gated`: gives a gate to each device end among the links that awaits
 * anything. They lie in `region`, which is pinned. */
pcomm_status pcomm_links_add_gates(pcomm_channel_info *info, pcomm_link *links, size_t count,
                                   pcomm_region_kind kind, pcomm_region *region);

/* Into how many tiles a GPU cuts a message, once its link has been arranged. */
uint64_t pcomm_message_tiles(const pcomm_message *message);

/* TILED and counted: where a message's packets begin in a slot. */
uint64_t pcomm_packets_offset(const pcomm_message *message);

/* Whether a slot of the program's is at either end of any of its messages. */
bool pcomm_link_has_slot_end(const pcomm_link *link);

/* Where the link's last message ends in a slot; in PACKETS, where it would in PLAIN. */
uint64_t pcomm_link_end(const pcomm_link *link);

/* A host waiter for a link's data or credit. */
pcomm_waiter pcomm_link_waiter(const pcomm_channel_info *info, const pcomm_link *link,
                               uint64_t round);

/* ---- For traces ---- */

/* A link's payload, with or without its accumulates. */
uint64_t pcomm_link_bytes(const pcomm_link *link, bool accumulates);
/* The kind of event that stands for filling, or emptying, its slot. */
pcomm_trace_kind pcomm_link_work(const pcomm_link *link);
pcomm_trace_label pcomm_link_label(const pcomm_link *link, uint32_t object, pcomm_trace_kind kind);
/* Logs a host event of the link that ends now, and returns now. */
uint64_t pcomm_link_note(const pcomm_channel_info *info, const pcomm_link *link,
                         pcomm_trace_kind kind, uint64_t round, uint64_t begin);
/* Logs a wait for a link that began at `*since`, unless that is 0, and clears it. */
void pcomm_link_note_stall(const pcomm_channel_info *info, const pcomm_link *link, uint64_t round,
                           uint64_t *since);
/* Logs that a link's transfer is complete, in a round that began at `started`. */
void pcomm_link_note_transfer(const pcomm_channel_info *info, const pcomm_link *link,
                              uint64_t round, uint64_t started);

#endif
