/* A time loop, replayed from a CUDA graph where the channel allows it. */
#include "example.h"

#define GRAPH_STEPS 20 /* even, so that two arrays that swap are back in place after a replay */

int graph_wanted = 1;
const example_option graph_option = {
    "--graph", "0 launches each of pcomm's steps, with no graph (default: 1)", &graph_wanted, 0, 1,
    false};

/* Returns NULL unless the rounds can be captured. */
static void *capture(pcomm_channel *channel, time_step *step, const void *job) {
  int capturable;
  CHECK(pcomm_channel_capturable(channel, &capturable));
  if (!device.is_gpu || !graph_wanted || !capturable) return NULL;
  device.begin_graph();
  for (int n = 0; n < GRAPH_STEPS; n++)
    step(job, channel, n % 2);
  return device.end_graph();
}

double take_steps(pcomm_channel *channel, time_step *step, const void *job, int steps,
                  bool describe) {
  void *graph = steps < GRAPH_STEPS ? NULL : capture(channel, step, job);
  if (describe) say_routes(graph ? "channel, in a CUDA graph" : "channel", channel);

  double started = clock_start();
  int n = 0;
  for (; graph && n + GRAPH_STEPS <= steps; n += GRAPH_STEPS)
    device.launch_graph(graph);
  for (; n < steps; n++)
    step(job, channel, n % 2);
  CHECK(pcomm_fence(channel, device.stream));
  double seconds = clock_stop(started);

  if (graph) device.free_graph(graph);
  return seconds;
}
