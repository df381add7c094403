target_sources(pcomm_core PRIVATE bootstrap.c leftovers.c mpi.c nodes.c pair.c tags.c
               tcp/carrier.c tcp/hub.c tcp/id.c tcp/presence.c tcp/socket.c)
