/* A link that takes a slot in some rounds and a single copy in others (src/shm/cma.h).
 *
 * Rank 1 sends to rank 0. If `paired`, rank 0 sends too, and the two links share their slots. Arrays
 * of links go by the sender, and a round is one batch. Between its start and its wait, one rank may
 * be held up until the other has ended the round. Every round must end, with its own data. */
#include "flaw.pml"

#define FLAW_NO_CREDIT 1     /* a sender that has filled a slot waits for nothing */
#define FLAW_ONE_NOTE 2      /* all rounds say in one word whether they are in the slot */
#define FLAW_SAME_TURN 3     /* both links of a pair use the same slot in a round */
#define FLAW_UNCOUNTED 4     /* a round in a slot is not counted as claimed */
#define FLAW_SENDER_CLAIMS 5 /* a sender that has filled a slot still copies */
#define FLAW_AWAITS_COPY 6   /* it waits until the slot has been emptied */
#define FLAW_LATE_FILL 7     /* it fills the slot after its start */

#define ROUNDS 3
#define DATA(link) (2 * round + (link))
#define IN_SLOT(link) in_slot[2 * (link) + (flaw == FLAW_ONE_NOTE -> 0 : round % 2)]
#define SLOT(link) slot[(round + (flaw == FLAW_SAME_TURN -> 0 : (link))) % 2]
#define peer (1 - me)
#define SENDS (me || paired)
#define RECEIVES (!me || paired)
#define SENT                                                                                       \
  (IN_SLOT(me) && flaw != FLAW_AWAITS_COPY -> receiving[me] >= round || flaw == FLAW_NO_CREDIT     \
                                           : copied[me] >= round)

byte sending[2], receiving[2], claimed[2], copied[2];
byte source[2], target[2], slot[2], ended[2];
bool in_slot[4], paired;
bit laggard;

inline copy(link) {
  d_step { assert(ended[0] < round && ended[1] < round); target[link] = source[link] }
  copied[link]++
}

proctype rank(bit me) {
  byte round;
  for (round : 1 .. ROUNDS) {
    if
    :: SENDS ->
       atomic {
         source[me] = DATA(me);
         if
         :: IN_SLOT(me) = false
         :: IN_SLOT(me) = true; SLOT(me) = (flaw == FLAW_LATE_FILL -> SLOT(me) : source[me])
         fi
       }
       sending[me] = round;
       SLOT(me) = (flaw == FLAW_LATE_FILL && IN_SLOT(me) -> source[me] : SLOT(me))
    :: else
    fi;
    receiving[peer] = round;
    if
    :: me == laggard -> ended[peer] >= round
    :: true
    fi;
    do
    :: (!SENDS || SENT) && (!RECEIVES || copied[peer] >= round) -> break
    :: RECEIVES && sending[peer] >= round && IN_SLOT(peer) && copied[peer] < round ->
       target[peer] = SLOT(peer);
       claimed[peer] = claimed[peer] + (flaw != FLAW_UNCOUNTED);
       copied[peer]++
    :: atomic { RECEIVES && sending[peer] >= round && !IN_SLOT(peer) && claimed[peer] < round ->
                claimed[peer]++ }
       copy(peer)
    :: atomic { SENDS && receiving[me] >= round && (!IN_SLOT(me) || flaw == FLAW_SENDER_CLAIMS) &&
                claimed[me] < round -> claimed[me]++ }
       copy(me)
    od;
    atomic { assert(!RECEIVES || target[peer] == DATA(peer)); ended[me] = round }
  }
}

init {
  read_flaw();
  select (laggard : 0 .. 1);
  select (paired : 0 .. 1);
  atomic { run rank(0); run rank(1) }
}
