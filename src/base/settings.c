#include "base/settings.h"

#include <ctype.h>
#include <glob.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/parse.h"

#define NANOSECONDS UINT64_C(1000000000)
#define DEFAULT_FOLDER "pcomm-traces"
#define SETTING(name, kind, text)                                                                  \
  .key = "pcomm_" #name, .type = PCOMM_SETTING_##kind, .offset = offsetof(pcomm_settings, name),   \
  .initial = text

const char *const pcomm_route_names[] = {"self", "memory", "shm", "mpi", "port", "staged", NULL};
const char *const pcomm_transport_names[] = {"copy", "verbs", "libfabric", "mpi", NULL};
static const char *const proxy_cores[] = {"gpu", "inherit", NULL};
static const char *const off_on[] = {"off", "on", NULL};
static const char *const gpu_waits[] = {"auto", "spin", "stream", "host", NULL};

const pcomm_setting pcomm_setting_table[] = {
    {SETTING(timeout, SECONDS, "1800"), .most = NANOSECONDS,
     .help = "Seconds after which a wait gives up and fails the context; 0 is never."},
    {SETTING(warn_after, SECONDS, "60"), .most = NANOSECONDS,
     .help = "Seconds after which a wait says on stderr what it is waiting for; 0 is never."},
    {SETTING(routes, SET, "self,memory,shm,mpi,port,staged"), .choices = pcomm_route_names,
     .help = "The routes that may be chosen; self is always allowed."},
    {SETTING(ranks_per_node, NUMBER, "0"), .most = INT32_MAX,
     .help = "Splits each machine into pretend nodes of this many ranks; 0 does not."},
    {SETTING(shm_limit, BYTES, "auto"), .most = INT64_MAX,
     .help = "Within a node, contiguous host messages above this size go by MPI, and not through "
             "pcomm's shared memory. With auto, none does."},
    {SETTING(slot_limit, BYTES, "32K"), .most = INT64_MAX,
     .help =
         "Within a node, contiguous host messages up to this size are copied twice, through a "
         "slot. Larger ones are copied once, or go by MPI if Linux forbids that. They too take a "
         "slot when freshly written, unless a channel has over 64 times this size of them."},
    {SETTING(packet_limit, BYTES, "auto"), .most = INT64_MAX,
     .help = "A GPU that sends up to this much in a round uses packets; beyond it, only for "
             "messages up to a 64th of this. auto is 3M within one GPU, 512K on NVLink and "
             "otherwise 48K."},
    {SETTING(packet_tile, BYTES, "1K"), .least = 16, .most = 1 << 24,
     .help = "The most bytes in a tile of packets, rounded down to a power of two."},
    {SETTING(copy_tile, BYTES, "32K"), .least = 16, .most = 1 << 24,
     .help = "The most bytes in a tile that is copied, rounded down to a power of two."},
    {SETTING(blocks, NUMBER, "0"), .most = 4096,
     .help = "The most thread blocks in a launch; 0 follows the rank's share of the GPU."},
    {SETTING(gpu_wait, CHOICE, "auto"), .choices = gpu_waits,
     .help = "How to wait for ranks on the same GPU: in the kernel (spin) or in the stream; auto "
             "spins under MPS. With host, all waits block the host, which is safe for threads that "
             "enqueue in any order."},
    {SETTING(early_launch, CHOICE, "on"), .choices = off_on,
     .help = "Lets a round begin while the kernel before it ends, on sm_90 and later."},
    {SETTING(transports, SET, "verbs,libfabric,mpi"), .choices = pcomm_transport_names,
     .help = "What the proxy may use; copy is the copy engine, for port channels within a node."},
    {SETTING(port_packet_limit, BYTES, "4K"), .most = 1 << 30,
     .help = "On the port route, up to this much for one peer passes PCIe as packets."},
    {SETTING(port_piece, BYTES, "256K"), .least = 128, .most = INT64_MAX,
     .help = "On the port route, what goes to one peer is pipelined in up to 16 pieces of at least "
             "this size."},
    {SETTING(transfer_limit, BYTES, "1G"), .least = 4096, .most = 1 << 30,
     .help = "The proxy cuts longer transfers into pieces; an RDMA device may ask for shorter."},
    {SETTING(proxy_cores, CHOICE, "gpu"), .choices = proxy_cores,
     .help = "Where the proxy runs: on the cores near its GPU, or on those of its rank."},
    {SETTING(gpu_direct, CHOICE, "off"), .choices = off_on,
     .help = "Lets the NIC read and write device memory, in place of pinned memory."},
    {SETTING(proof_timeout, SECONDS, "3"), .most = NANOSECONDS,
     .help =
         "Seconds for which commit tries a NIC with data before it takes the next; at most half "
         "of PCOMM_TIMEOUT."},
    {SETTING(verbs_devices, STRING, ""), .per_rank = true,
     .help = "The RDMA ports to choose from, such as mlx5_0,mlx5_1:2; empty is all."},
    {SETTING(verbs_gid, NUMBER, "auto"), .most = UINT8_MAX, .per_rank = true,
     .help = "The index of the port's GID; auto prefers RoCE v2 with an IPv4 address."},
    {SETTING(verbs_traffic_class, NUMBER, "0"), .most = UINT8_MAX,
     .help = "The traffic class of RoCE packets: four times the DSCP value, plus the ECN bits."},
    {SETTING(verbs_pkey, NUMBER, "auto"), .most = UINT16_MAX,
     .help = "The InfiniBand partition's key, such as 0x8001; auto is the port's first with full "
             "membership."},
    {SETTING(verbs_service_level, NUMBER, "0"), .most = 15,
     .help = "The service level on InfiniBand; on RoCE, the VLAN priority."},
    {SETTING(libfabric_provider, STRING, ""),
     .help = "The provider to use, such as tcp; empty is cxi or efa, where there is such a device, "
             "and else tcp in a context by id."},
    {SETTING(libfabric_devices, STRING, ""), .per_rank = true,
     .help = "The provider's domains to choose from, such as cxi0,cxi1; empty is all."},
    {SETTING(interface, STRING, ""), .per_rank = true,
     .help = "The network interface of a context by id, such as ib0; empty is the first that is "
             "up, and lo only if there is no other."},
    {SETTING(trace, FOLDER, ""),
     .help = "The folder that traces are written to, for pcomm-trace; on is " DEFAULT_FOLDER
             ", and off or empty is no tracing."},
    {SETTING(trace_buffer, BYTES, "16M"), .least = 1024, .most = UINT64_C(1) << 36,
     .help = "The memory for the events of each rank's host, and again for each of its GPUs."},
    {SETTING(multicast, CHOICE, "off"), .choices = off_on,
     .help = "Lets switch channels use NVLink multicast; that path has never been run."},
    {0},
};

static const char *const words_for_off[] = {"off",     "0",    "no",      "n",        "false",
                                            ".false.", "none", "disable", "disabled", NULL};
static const char *const words_for_on[] = {"on",     "1",      "yes",     "y", "true",
                                           ".true.", "enable", "enabled", NULL};
static const char *const words_for_never[] = {"never",    "inf",       "infinite",
                                              "infinity", "unlimited", NULL};

/* Its place in a list that ends with NULL, ignoring case; or -1. */
static int find_word(const char *const *words, const char *text) {
  for (int i = 0; words[i]; i++)
    if (!strcasecmp(words[i], text)) return i;
  return -1;
}

static bool is_among(const char *const *words, const char *text) {
  return find_word(words, text) >= 0;
}

/* Drops blanks and pairs of quotes from the ends. A file of variables that no shell reads keeps its
 * quotes, and one that was saved on Windows its carriage returns. */
static char *unwrap(char *text) {
  for (char *end = text + strlen(text);; text++, end--) {
    while (text < end && isspace((unsigned char)*text))
      text++;
    while (text < end && isspace((unsigned char)end[-1]))
      end--;
    *end = 0;
    if (end - text < 2 || (*text != '"' && *text != '\'') || end[-1] != *text) return text;
  }
}

static bool parse_seconds(const pcomm_setting *setting, const char *text, uint64_t *value) {
  *value = 0;
  if (is_among(words_for_never, text) || is_among(words_for_off, text)) return true;
  return pcomm_parse_time(text, value) && *value <= setting->most * NANOSECONDS;
}

static bool takes_auto(const pcomm_setting *setting) {
  return !strcmp(setting->initial, "auto");
}

static bool parse_number(const pcomm_setting *setting, const char *text, uint64_t *value) {
  *value = PCOMM_SETTING_AUTO;
  if (takes_auto(setting) && !strcasecmp(text, "auto")) return true;
  return pcomm_parse_size(text, value) && *value >= setting->least && *value <= setting->most;
}

static bool parse_choice(const pcomm_setting *setting, const char *text, uint64_t *value) {
  if (is_among(words_for_off, text)) text = "off";
  if (is_among(words_for_on, text)) text = "on";
  int place = find_word(setting->choices, text);
  *value = (uint64_t)place;
  return place >= 0;
}

static bool parse_set(const pcomm_setting *setting, char *text, uint64_t *value) {
  static const char separators[] = ",; \t\"'";
  char *rest;
  *value = 0;
  for (char *word = strtok_r(text, separators, &rest); word;
       word = strtok_r(NULL, separators, &rest)) {
    int place = find_word(setting->choices, word);
    if (place < 0) return false;
    *value |= UINT64_C(1) << place;
  }
  return *value != 0;
}

static bool store_text(const char *head, const char *tail, char field[PCOMM_SETTING_TEXT]) {
  char whole[PCOMM_SETTING_TEXT] = "";
  if (snprintf(whole, sizeof whole, "%s%s", head, tail) >= PCOMM_SETTING_TEXT) return false;
  memcpy(field, whole, sizeof whole);
  return true;
}

/* `head` is ~ or ~user. */
static bool store_under_home(const char *head, const char *tail, char *field) {
  glob_t home;
  if (glob(head, GLOB_TILDE_CHECK, NULL, &home)) return false;
  bool stored = *home.gl_pathv[0] != '~' && store_text(home.gl_pathv[0], tail, field);
  globfree(&home);
  return stored;
}

/* `name` is NAME or {NAME}. */
static bool store_under_variable(char *name, const char *tail, char *field) {
  size_t length = strlen(name);
  if (*name == '{' && name[length - 1] == '}') name++ [length - 1] = 0;
  const char *value = getenv(name);
  return value && *value && store_text(value, tail, field);
}

/* Expands the first part of the path, since no shell has if it was quoted or came from a key. */
static bool parse_folder(const char *text, char *field) {
  if (is_among(words_for_off, text)) return store_text("", "", field);
  if (is_among(words_for_on, text)) return store_text(DEFAULT_FOLDER, "", field);
  char head[PCOMM_SETTING_TEXT];
  size_t length = strcspn(text, "/");
  (void)snprintf(head, sizeof head, "%.*s", (int)length, text);
  if (*text == '~') return store_under_home(head, text + length, field);
  if (*text == '$') return store_under_variable(head + 1, text + length, field);
  return store_text(text, "", field);
}

/* Leaves the setting as it is if the text is bad. */
static bool parse(const pcomm_setting *setting, const char *typed, pcomm_settings *settings) {
  char copy[4 * PCOMM_SETTING_TEXT], *field = (char *)settings + setting->offset;
  if (snprintf(copy, sizeof copy, "%s", typed) >= (int)sizeof copy) return false;
  char *text = unwrap(copy);
  uint64_t value = 0;
  bool good = false;
  switch (setting->type) {
  case PCOMM_SETTING_SECONDS: good = parse_seconds(setting, text, &value); break;
  case PCOMM_SETTING_NUMBER:
  case PCOMM_SETTING_BYTES: good = parse_number(setting, text, &value); break;
  case PCOMM_SETTING_CHOICE: good = parse_choice(setting, text, &value); break;
  case PCOMM_SETTING_SET: good = parse_set(setting, text, &value); break;
  case PCOMM_SETTING_STRING: return store_text(text, "", field);
  case PCOMM_SETTING_FOLDER: return parse_folder(text, field);
  }
  if (good) memcpy(field, &value, sizeof value);
  return good;
}

static pcomm_status refuse(const pcomm_setting *setting, const char *name, const char *value) {
  char good[PCOMM_SETTING_TEXT] = "";
  if (setting->choices) {
    for (const char *const *choice = setting->choices; *choice; choice++) {
      size_t used = strlen(good);
      const char *lead =
          setting->type == PCOMM_SETTING_SET ? "a comma-separated list of" : "one of";
      (void)snprintf(good + used, sizeof good - used, "%s %s", used ? "," : lead, *choice);
    }
  } else if (setting->type == PCOMM_SETTING_STRING) {
    (void)snprintf(good, sizeof good, "at most %d bytes", PCOMM_SETTING_TEXT - 1);
  } else if (setting->type == PCOMM_SETTING_FOLDER) {
    (void)snprintf(good, sizeof good,
                   "a path of at most %d bytes, whose leading ~user or $NAME exists",
                   PCOMM_SETTING_TEXT - 1);
  } else {
    const char *what = setting->type == PCOMM_SETTING_SECONDS ? "seconds, such as 30, 500ms or 2m,"
                       : setting->type == PCOMM_SETTING_BYTES ? "bytes, such as 4096, 64K or 1M,"
                       : takes_auto(setting)                  ? "auto, or a whole number"
                                                              : "a whole number";
    (void)snprintf(good, sizeof good, "%s from %" PRIu64 " to %" PRIu64, what, setting->least,
                   setting->most);
  }
  int shown = (int)strnlen(value, 80);
  while (shown && isspace((unsigned char)value[shown - 1]))
    shown--; /* a carriage return would let the rest of the line overwrite the name */
  return PCOMM_FAIL(PCOMM_ERR_ARG, "%s is \"%.*s\", but it takes %s", name, shown, value, good);
}

void pcomm_setting_variable(const pcomm_setting *setting, char name[PCOMM_SETTING_TEXT]) {
  const char *key = setting->key;
  do
    *name++ = (char)(*key >= 'a' && *key <= 'z' ? *key - 'a' + 'A' : *key);
  while (*key++);
}

/* An empty value counts as none, as it does for most programs. */
static bool is_given(const char *value) {
  return value && value[strspn(value, " \t\r\n\"'")];
}

static pcomm_status read_one(const pcomm_setting *setting, MPI_Info info, pcomm_settings *settings,
                             bool *given) {
  char variable[PCOMM_SETTING_TEXT], from_info[MPI_MAX_INFO_VAL + 1] = "";
  pcomm_setting_variable(setting, variable);
  const char *name = variable, *value = getenv(variable);
  if (!is_given(value)) {
    int found = 0;
    if (info != MPI_INFO_NULL)
      PCOMM_TRY(PCOMM_MPI(MPI_Info_get, info, setting->key, MPI_MAX_INFO_VAL, from_info, &found));
    if (!found || !is_given(from_info)) return PCOMM_OK;
    name = setting->key;
    value = from_info;
  }
  *given = true;
  if (parse(setting, value, settings)) return PCOMM_OK;
  return refuse(setting, name, value);
}

pcomm_status pcomm_settings_read(MPI_Info info, pcomm_settings *settings) {
  pcomm_status status = PCOMM_OK;
  memset(settings, 0, sizeof *settings);
  for (const pcomm_setting *setting = pcomm_setting_table; setting->key; setting++) {
    (void)parse(setting, setting->initial, settings);
    if (status == PCOMM_OK) status = read_one(setting, info, settings, &(bool){false});
  }
  return status;
}

_Static_assert(sizeof pcomm_setting_table / sizeof *pcomm_setting_table <= 64, "each needs a bit");

pcomm_status pcomm_settings_read_own(MPI_Info info, pcomm_own_settings *own) {
  own->given = 0;
  for (size_t i = 0; pcomm_setting_table[i].key; i++) {
    bool given = false;
    if (pcomm_setting_table[i].per_rank)
      PCOMM_TRY(read_one(&pcomm_setting_table[i], info, &own->values, &given));
    own->given |= (uint64_t)given << i;
  }
  return PCOMM_OK;
}

void pcomm_settings_apply_own(const pcomm_own_settings *own, pcomm_settings *settings) {
  for (size_t i = 0; pcomm_setting_table[i].key; i++) {
    const pcomm_setting *setting = &pcomm_setting_table[i];
    if (own->given >> i & 1)
      memcpy((char *)settings + setting->offset, (const char *)&own->values + setting->offset,
             setting->type == PCOMM_SETTING_STRING ? PCOMM_SETTING_TEXT : sizeof(uint64_t));
  }
}

void pcomm_settings_leave_out_mpi(pcomm_settings *settings) {
  settings->routes &= ~(UINT64_C(1) << pcomm_route_choice(PCOMM_ROUTE_MPI) |
                        UINT64_C(1) << pcomm_route_choice(PCOMM_ROUTE_STAGED));
  settings->transports &= ~(UINT64_C(1) << PCOMM_TRANSPORT_MPI);
}
