/* Ids: making one with its listening socket, and reading one. */
#ifndef PCOMM_BOOTSTRAP_TCP_ID_H
#define PCOMM_BOOTSTRAP_TCP_ID_H

#include <ifaddrs.h>
#include <netinet/in.h>

#include "base/settings.h"

#define PCOMM_SECRET_DIGITS 32

typedef union {
  struct sockaddr any;
  struct sockaddr_in four;
  struct sockaddr_in6 six;
} pcomm_ip_address;

/* What an id says. A rank shows one half of the secret, and rank 0 answers with the other. */
typedef struct {
  pcomm_ip_address address;
  char name[INET6_ADDRSTRLEN + sizeof " port 65535"]; /* of the address, for messages */
  char password[PCOMM_SECRET_DIGITS], answer[PCOMM_SECRET_DIGITS];
} pcomm_rendezvous;

pcomm_status pcomm_id_parse(const pcomm_id *id, pcomm_rendezvous *rendezvous);
/* Hands over the socket of an id that this process has made. That works once. */
pcomm_status pcomm_id_claim(const pcomm_rendezvous *rendezvous, int *listener);
/* Compares two halves, in a time that does not show where they differ. */
bool pcomm_secret_matches(const char *one, const char *other);

/* The entry that an id should name; NULL if there is none. `wanted` is an interface, or "". */
const struct ifaddrs *pcomm_interface_choose(const struct ifaddrs *all, const char *wanted);
/* The interface that has a socket's own address; "" if there is none. */
pcomm_status pcomm_interface_of(int socket, char name[PCOMM_SETTING_TEXT]);

#endif
