/* Each of the plans in plans.py that is for this many ranks. */
#include <glob.h>

#include "trial.h"

/* Between nodes only port channels will do, so other plans must be refused there. */
static bool leaves_its_node(const pcomm_plan *plan, uint32_t per_node) {
  for (const plan_op *op = plan->ops.at; op < plan->ops.at + plan->ops.count; op++) {
    uint32_t node = op->origin.rank / per_node;
    const plan_counter *counter = op->counter == PLAN_NONE ? NULL : &plan->counters.at[op->counter];
    if (counter && counter->kind != PLAN_PORT && counter->to / per_node != node) return true;
    for (uint32_t i = 0; !counter && i < op->sources + op->targets; i++) {
      const plan_operand *operand = &plan->operands.at[op->first + i];
      if (operand->group != PLAN_NONE || operand->rank / per_node != node) return true;
    }
  }
  return false;
}

/* Returns whether it ran. */
static bool try_plan(pcomm_context *context, const char *path, int per_node, pcomm_number number) {
  pcomm_plan *plan;
  OK(pcomm_plan_load(path, &plan));
  bool fits = plan->ranks.count == (size_t)test_size;
  bool runs = fits && !(per_node && leaves_its_node(plan, (uint32_t)per_node));
  OK(pcomm_plan_free(&plan));
  if (runs) trial_run(context, path, (trial_options){.number = number});
  return runs;
}

static void try_folder(int per_node) {
  const char *pattern = OWN_PLANS "/{current,legacy}/*.json";
  char settings[64] = "";
  glob_t found;
  int ran = 0;
  ck_assert_msg(!glob(pattern, GLOB_BRACE, NULL, &found), "nothing matches %s", pattern);
  if (per_node) snprintf(settings, sizeof settings, "ranks_per_node=%d", per_node);
  pcomm_context *context = test_context_with(MPI_COMM_WORLD, settings);
  for (size_t i = 0; i < found.gl_pathc; i++)
    ran += try_plan(context, found.gl_pathv[i], per_node, (pcomm_number)(ran % 8));
  OK(pcomm_context_free(&context));
  globfree(&found);
  ck_assert_msg(ran, "no plan in %s is for %d ranks", OWN_PLANS, test_size);
  if (test_rank == 0) printf("           %d plans were right\n", ran);
}

TEST_IF(folder_of_own_plans, test_size <= 4) {
  try_folder(0);
}

TEST_IF(folder_of_own_plans_between_nodes, test_size <= 4 && test_threads == MPI_THREAD_MULTIPLE) {
  try_folder(test_size / 2);
}
