/* Sections on quantloom's cache-line lock, and a mutex built from them. For GCC and Clang.
 *
 * The CPU needs no new instruction. The address bits from QL_ALIAS_SHIFT up say what an access
 * means, and the memory itself lies below them.
 */
#ifndef QL_LOCK_H
#define QL_LOCK_H

#include <stdint.h>

#ifndef QL_ALIAS_SHIFT
#define QL_ALIAS_SHIFT 28
#endif
#ifndef QL_LINE_BYTES
#define QL_LINE_BYTES 32
#endif
/* How often QL_SECTION runs its body before it gives up. */
#ifndef QL_MAX_TRIES
#define QL_MAX_TRIES 8
#endif

#define QL_ALIAS_SECTION 1
#define QL_ALIAS_LOCK 2
#define QL_ALIAS_UNLOCK 3

/* Starts an object, or every object of a struct type, at the start of a line. */
#define QL_LINE_ALIGNED __attribute__((aligned(QL_LINE_BYTES)))

typedef enum {
  QL_COMMITTED = 0,
  QL_NO_HOLD = 1,           /* UNLOCK without a LOCK */
  QL_INSTRUCTION_LIMIT = 2, /* the section ran too many instructions */
  QL_CYCLE_LIMIT = 3,       /* or too many cycles */
  QL_TRAP = 4,              /* a trap, an interrupt or a reset */
  QL_SECOND_LOCK = 5,       /* sections do not nest */
  QL_ORDINARY_STORE = 6,    /* the held line was written through an ordinary pointer */
  QL_PARKED = 7,            /* the section touched a line that another core holds or waits for */
  QL_STRAY_STORE = 8,       /* a section store missed the held line */
} ql_outcome;

static inline volatile uint32_t *ql_alias(uintptr_t alias, const volatile void *address) {
  return (volatile uint32_t *)((uintptr_t)address | alias << QL_ALIAS_SHIFT);
}

/* Keeps the compiler from moving memory accesses across this point. */
static inline void ql_barrier(void) { __asm__ volatile("" ::: "memory"); }

/* Waits until the line of `address` is held. Returns `address` as the section must use it. */
static inline volatile void *ql_lock(const volatile void *address) {
  ql_barrier();
  (void)*(volatile uint8_t *)ql_alias(QL_ALIAS_LOCK, address);
  ql_barrier();
  return ql_alias(QL_ALIAS_SECTION, address);
}

/* Publishes all of the section's stores, or none. What it read counts only if it committed. */
static inline ql_outcome ql_unlock(void) {
  ql_barrier();
  ql_outcome outcome = (ql_outcome)*ql_alias(QL_ALIAS_UNLOCK, 0);
  ql_barrier();
  return outcome;
}

/* Runs the block that follows as a section on `*pointer`, which must lie within one line:
 *
 *   ql_outcome outcome;
 *   QL_SECTION(outcome, pair, &shared_pair) {
 *     pair->left += 1;
 *     pair->right -= 1;
 *   }
 *
 * The block runs until it commits, at most QL_MAX_TRIES times; `outcome` is that of the last try.
 * Only stores through `view` are undone when a try fails. Leave early with `break`, never with
 * `return` or `goto`, which would keep the line until a limit ends the hold.
 */
#define QL_SECTION(outcome, view, pointer)                                                     \
  for (int ql_tries_ = QL_MAX_TRIES; ql_tries_ > 0;                                            \
       ql_tries_ = ((outcome) = ql_unlock()) == QL_COMMITTED ? 0 : ql_tries_ - 1)              \
    for (volatile __typeof__(*(pointer)) *view = (__typeof__(view))ql_lock(pointer),           \
                                         *ql_ran_ = 0;                                         \
         !ql_ran_; ql_ran_ = (__typeof__(view))QL_LINE_BYTES)

/* Guards data of any size, first come first served. All zeros is free. */
typedef struct QL_LINE_ALIGNED {
  volatile uint32_t next_ticket;
  volatile uint32_t now_serving;
} ql_mutex;

/* The mutex is taken only if this returns QL_COMMITTED. No limit ends the time that it is held. */
__attribute__((warn_unused_result)) static inline ql_outcome ql_mutex_lock(ql_mutex *mutex) {
  ql_outcome outcome;
  uint32_t ticket = 0;
  QL_SECTION(outcome, held, mutex) { ticket = held->next_ticket++; }
  while (outcome == QL_COMMITTED && mutex->now_serving != ticket) {
  }
  ql_barrier();
  return outcome;
}

static inline void ql_mutex_unlock(ql_mutex *mutex) {
  ql_barrier();
  mutex->now_serving = mutex->now_serving + 1;
}

#endif
