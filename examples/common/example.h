/* What the larger examples share: options, errors, timing, and the processor that they run on.
 * MPI calls go unchecked here, because MPI's default error handler ends the job. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <pcomm/pcomm.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CHECK(call) example_check(call, #call)
void example_check(pcomm_status status, const char *call);

/* Ends the job, from one rank. */
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
/* Ends the job, for a reason that every rank sees. */
__attribute__((noreturn, format(printf, 2, 3))) void quit(int status, const char *format, ...);
/* Prints from rank 0. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
void *allocate(size_t count, size_t size); /* zeroed host memory; never NULL */

enum { EXIT_USAGE = 2, EXIT_SKIPPED = 77 };

typedef struct {
  const char *name, *help;
  int *value;
  int least, most;
  bool triple; /* three values: N, or NXxNYxNZ */
} example_option;

/* For an example that replays its steps from a CUDA graph. */
extern int graph_wanted;
extern const example_option graph_option;

/* Starts MPI, reads the options (which end in {0}) and opens the device. Collective. */
void example_begin(int argc, char **argv, const example_option options[], const char *purpose);
/* Says whether the checks passed, and stops MPI. Returns the exit status. */
int example_end(bool passed);

/* Time from when all ranks are idle until all have finished. Collective. */
double clock_start(void);
double clock_stop(double started);

/* Puts one step into the device's stream. It reads array `from`, 0 or 1, and writes the other. */
typedef void time_step(const void *job, pcomm_channel *channel, int from);
/* Returns the seconds that the steps took. If `describe`, it prints the routes. Collective. */
double take_steps(pcomm_channel *channel, time_step *step, const void *job, int steps,
                  bool describe);

/* Prints the seconds that each form takes for one unit of work, and their ratio. */
void say_times(const char *unit, double mpi, double pcomm);
/* The same, where MPI's form makes other `calls` than persistent requests. */
void say_times_against(const char *calls, const char *unit, double mpi, double pcomm);
/* Prints how many messages take each route, over all ranks. Collective. */
void say_routes(const char *what, const pcomm_channel *channel);

/* ---- The GPU, or the CPU in its place ---- */

typedef struct {
  bool is_gpu;
  char name[256];
  pcomm_stream stream;                 /* all work goes here, in order */
  void *(*alloc)(size_t bytes);        /* zeroed */
  void *(*alloc_pinned)(size_t bytes); /* host memory that kernels can use too */
  void (*release)(void *memory);       /* of either kind */
  void (*copy)(void *to, const void *from, size_t bytes);
  void (*finish)(void);     /* blocks the host until the stream is empty */
  void (*mark)(void);       /* notes this point in the stream... */
  void (*await_mark)(void); /* ...and blocks the host until it is reached */
  /* GPU only. */
  void (*begin_graph)(void);
  void *(*end_graph)(void);
  void (*launch_graph)(void *graph);
  void (*free_graph)(void *graph);
  int sharers; /* ranks on this GPU */
} example_device;

extern example_device device;

/* New device memory that holds a copy of `from`. */
void *device_copy_of(const void *from, size_t bytes);

/* Chooses between two things, of which the first is absent from a build without CUDA. */
#ifdef EXAMPLE_CUDA
#define GPU_OR_CPU(gpu, cpu) (device.is_gpu ? (gpu) : (cpu))
#else
#define GPU_OR_CPU(gpu, cpu) (cpu)
#endif

#ifdef __CUDACC__
#define HOST_DEVICE static inline __host__ __device__
#else
#define HOST_DEVICE static inline
#endif

/* A rank's share of a grid that is split over a Cartesian communicator. Shares may be uneven. */
typedef struct {
  MPI_Comm comm;
  int grid[3];  /* points in the whole grid */
  int ranks[3]; /* along each dimension */
  int first[3], size[3];
} grid_block;

/* If `grid` is zero, each rank gets `side` cubed points. Collective. Free `comm` afterwards. */
grid_block split_grid(const int grid[3], int side, bool periodic);

#ifdef __cplusplus
}
#endif
#endif
