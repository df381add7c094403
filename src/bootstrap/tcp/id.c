/* An id reads pcomm_ADDRESS_PORT_SECRET_CHECKSUM, which a shell takes as one word. */
#include "bootstrap/tcp/id.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <inttypes.h>
#include <net/if.h>
#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/array.h"

#define CHECKSUM "_%08" PRIx32
#define CHECKSUM_LENGTH 9

/* The ids that this process has made and not yet used. */
typedef struct unused_id {
  char password[PCOMM_SECRET_DIGITS];
  int listener;
  struct unused_id *next;
} unused_id;

static unused_id *unused;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* fails only when misused */

bool pcomm_secret_matches(const char *one, const char *other) {
  int difference = 0;
  for (int i = 0; i < PCOMM_SECRET_DIGITS; i++)
    difference |= one[i] ^ other[i];
  return !difference;
}

/* ---- Interfaces ---- */

/* False unless it is an IP address that needs no interface to be named with it. */
static bool copy_address(const struct sockaddr *from, pcomm_ip_address *to) {
  *to = (pcomm_ip_address){.six = {0}};
  if (!from || (from->sa_family != AF_INET && from->sa_family != AF_INET6)) return false;
  memcpy(to, from, from->sa_family == AF_INET ? sizeof to->four : sizeof to->six);
  return from->sa_family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&to->six.sin6_addr);
}

typedef struct {
  char text[INET6_ADDRSTRLEN];
} host_text;

static host_text host_of(const pcomm_ip_address *address) {
  host_text host = {""};
  const void *bits = &address->six.sin6_addr;
  if (address->any.sa_family == AF_INET) bits = &address->four.sin_addr;
  (void)inet_ntop(address->any.sa_family, bits, host.text, sizeof host.text); /* there is room */
  return host;
}

const struct ifaddrs *pcomm_interface_choose(const struct ifaddrs *all, const char *wanted) {
  const struct ifaddrs *best = NULL;
  for (int best_score = -1; all; all = all->ifa_next) {
    pcomm_ip_address address;
    if (!(all->ifa_flags & IFF_RUNNING) || !copy_address(all->ifa_addr, &address)) continue;
    if (*wanted && strcmp(wanted, all->ifa_name) != 0) continue;
    const int score = 2 * !(all->ifa_flags & IFF_LOOPBACK) + (address.any.sa_family == AF_INET);
    if (score <= best_score) continue;
    best = all;
    best_score = score;
  }
  return best;
}

pcomm_status pcomm_interface_of(int socket, char name[PCOMM_SETTING_TEXT]) {
  pcomm_ip_address own = {.six = {0}}, address;
  struct ifaddrs *all;
  if (getsockname(socket, &own.any, &(socklen_t){sizeof own}))
    return PCOMM_FAIL_ERRNO(errno, "getsockname");
  if (getifaddrs(&all)) return PCOMM_FAIL_ERRNO(errno, "getifaddrs");
  *name = 0;
  for (const struct ifaddrs *one = all; one && !*name; one = one->ifa_next)
    if (copy_address(one->ifa_addr, &address) &&
        !strcmp(host_of(&address).text, host_of(&own).text))
      (void)snprintf(name, PCOMM_SETTING_TEXT, "%s", one->ifa_name);
  freeifaddrs(all);
  return PCOMM_OK;
}

static pcomm_status find_address(pcomm_ip_address *address) {
  pcomm_settings settings;
  struct ifaddrs *all;
  PCOMM_TRY(pcomm_settings_read(MPI_INFO_NULL, &settings));
  if (getifaddrs(&all)) return PCOMM_FAIL_ERRNO(errno, "getifaddrs");
  const struct ifaddrs *chosen = pcomm_interface_choose(all, settings.interface);
  const bool found = copy_address(chosen ? chosen->ifa_addr : NULL, address);
  freeifaddrs(all);
  if (found) return PCOMM_OK;
  if (!settings.interface[0]) return PCOMM_FAIL(PCOMM_ERR_SYSTEM, "no network interface is up");
  return PCOMM_FAIL(PCOMM_ERR_ARG,
                    "PCOMM_INTERFACE is \"%s\", but no interface of that name is up and has an "
                    "address; `ip address` lists them",
                    settings.interface);
}

/* ---- Making ---- */

/* The system chooses the port. Until rank 0 accepts them, it also holds the connections. */
static pcomm_status listen_at(pcomm_ip_address *address, int *listener) {
  *listener = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (*listener < 0) return PCOMM_FAIL_ERRNO(errno, "socket");
  if (bind(*listener, &address->any, sizeof *address)) return PCOMM_FAIL_ERRNO(errno, "bind");
  if (listen(*listener, SOMAXCONN)) return PCOMM_FAIL_ERRNO(errno, "listen");
  if (getsockname(*listener, &address->any, &(socklen_t){sizeof *address}))
    return PCOMM_FAIL_ERRNO(errno, "getsockname");
  return PCOMM_OK;
}

static pcomm_status make_id(pcomm_id *id, unused_id *made) {
  pcomm_ip_address address;
  unsigned char random[PCOMM_SECRET_DIGITS];
  char secret[2 * PCOMM_SECRET_DIGITS + 1];
  PCOMM_TRY(find_address(&address));
  PCOMM_TRY(listen_at(&address, &made->listener));
  if (getrandom(random, sizeof random, 0) != sizeof random)
    return PCOMM_FAIL_ERRNO(errno, "getrandom");
  for (size_t i = 0; i < sizeof random; i++)
    (void)snprintf(secret + 2 * i, 3, "%02x", random[i]);
  memcpy(made->password, secret, sizeof made->password);
  const size_t length =
      (size_t)snprintf(id->text, sizeof id->text, "pcomm_%s_%d_%s", host_of(&address).text,
                       ntohs(address.four.sin_port), secret);
  (void)snprintf(id->text + length, sizeof id->text - length, CHECKSUM,
                 (uint32_t)pcomm_hash(0, id->text, length));
  return PCOMM_OK;
}

pcomm_status pcomm_id_create(pcomm_id *id) {
  PCOMM_NEED(id);
  *id = (pcomm_id){""};
  unused_id *made;
  PCOMM_TRY(PCOMM_ALLOC(made, 1));
  made->listener = -1;
  const pcomm_status status = make_id(id, made);
  if (status != PCOMM_OK) {
    if (made->listener >= 0) (void)close(made->listener);
    free(made);
    return status;
  }
  (void)pthread_mutex_lock(&lock);
  made->next = unused;
  unused = made;
  (void)pthread_mutex_unlock(&lock);
  return PCOMM_OK;
}

pcomm_status pcomm_id_claim(const pcomm_rendezvous *rendezvous, int *listener) {
  (void)pthread_mutex_lock(&lock);
  unused_id **place = &unused;
  while (*place && !pcomm_secret_matches((*place)->password, rendezvous->password))
    place = &(*place)->next;
  unused_id *found = *place;
  if (found) *place = found->next;
  (void)pthread_mutex_unlock(&lock);
  if (!found)
    return PCOMM_FAIL(PCOMM_ERR_ARG, "rank 0 needs a new id from its own pcomm_id_create; this one "
                                     "has been used, or another process has made it");
  *listener = found->listener;
  free(found);
  return PCOMM_OK;
}

/* ---- Reading. No message quotes the id, since logs must not hold the secret. ---- */

static bool has_checksum(const char *text, size_t length) {
  char wanted[CHECKSUM_LENGTH + 1];
  if (length < CHECKSUM_LENGTH) return false;
  length -= CHECKSUM_LENGTH;
  (void)snprintf(wanted, sizeof wanted, CHECKSUM, (uint32_t)pcomm_hash(0, text, length));
  return !strcmp(text + length, wanted);
}

static bool read_fields(const char *text, pcomm_rendezvous *out) {
  char host[INET6_ADDRSTRLEN], port[6];
  *out = (pcomm_rendezvous){.address.six = {0}};
  if (sscanf(text, "pcomm_%45[^_]_%5[0-9]_%32c%32c", host, port, out->password, out->answer) != 4)
    return false;
  (void)snprintf(out->name, sizeof out->name, "%s port %s", host, port);
  pcomm_ip_address *address = &out->address;
  address->four.sin_port = htons((uint16_t)strtoul(port, NULL, 10)); /* IPv6 has it there too */
  address->any.sa_family = strchr(host, ':') ? AF_INET6 : AF_INET;
  return strchr(host, ':') ? inet_pton(AF_INET6, host, &address->six.sin6_addr) == 1
                           : inet_pton(AF_INET, host, &address->four.sin_addr) == 1;
}

pcomm_status pcomm_id_parse(const pcomm_id *id, pcomm_rendezvous *rendezvous) {
  const char *begin = id->text, *end = begin + strnlen(id->text, sizeof id->text);
  /* One that was read from a file may have a line's end. */
  while (begin < end && isspace((unsigned char)*begin))
    begin++;
  while (begin < end && isspace((unsigned char)end[-1]))
    end--;
  if (begin == end) return PCOMM_FAIL(PCOMM_ERR_ARG, "the id is empty");
  char word[PCOMM_ID_BYTES + 1] = "";
  memcpy(word, begin, (size_t)(end - begin));
  if (has_checksum(word, strlen(word)) && read_fields(word, rendezvous)) return PCOMM_OK;
  return PCOMM_FAIL(PCOMM_ERR_ARG,
                    "the id is not as pcomm_id_create made it: it has been cut short "
                    "or changed");
}
