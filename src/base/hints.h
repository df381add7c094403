/* Hints for where the compiler puts code. A small launched round is a few short functions between
 * long calls of the CUDA driver, and it is measurably slower if they are scattered. */
#ifndef PCOMM_BASE_HINTS_H
#define PCOMM_BASE_HINTS_H

/* A function that every launched round runs. The linker puts them all together. */
#define PCOMM_HOT __attribute__((hot))
/* One that only a failure runs. The code that calls it is moved out of the way. */
#define PCOMM_COLD __attribute__((cold))

#endif
