/* Sections on quantloom's cache-line lock, and a mutex built from them. For GCC and Clang.
 *
 * The CPU needs no new instruction. Memory that can be locked lies in a window, and each alias of
 * that window gives an access another meaning. Alias n starts n windows above QL_ALIAS_BASE.
 */
#ifndef QL_LOCK_H
#define QL_LOCK_H

#include <stdint.h>

/* The window is the 2^QL_ALIAS_SHIFT bytes from QL_MEMORY_BASE on. */
#ifndef QL_MEMORY_BASE
#define QL_MEMORY_BASE 0
#endif
#ifndef QL_ALIAS_SHIFT
#define QL_ALIAS_SHIFT 28
#endif
#ifndef QL_ALIAS_BASE
#define QL_ALIAS_BASE QL_MEMORY_BASE
#endif
/* Stops a call that got an address outside the window and has no outcome. It must not return. */
#ifndef QL_REFUSE
#define QL_REFUSE() __builtin_trap()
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

#define QL_WINDOW_BYTES ((uintptr_t)1 << QL_ALIAS_SHIFT)

#ifdef __cplusplus
#define QL_STATIC_ASSERT static_assert
#else
#define QL_STATIC_ASSERT __extension__ _Static_assert
#endif

QL_STATIC_ASSERT(((QL_MEMORY_BASE) | (QL_ALIAS_BASE)) % QL_LINE_BYTES == 0,
                 "QL_MEMORY_BASE and QL_ALIAS_BASE must be multiples of QL_LINE_BYTES");
QL_STATIC_ASSERT(QL_WINDOW_BYTES - 1 <= UINTPTR_MAX / 4 &&
                     (QL_MEMORY_BASE) <= UINTPTR_MAX - (QL_WINDOW_BYTES - 1) &&
                     (QL_ALIAS_BASE) <= UINTPTR_MAX - (4 * QL_WINDOW_BYTES - 1),
                 "the window or its aliases pass the end of the address space");
QL_STATIC_ASSERT((QL_MEMORY_BASE) <= (QL_ALIAS_BASE) ||
                     ((QL_MEMORY_BASE) - (QL_ALIAS_BASE)) >= 4ULL * QL_WINDOW_BYTES,
                 "the window overlaps its aliases");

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
  /* QL_SECTION's own refusals. It took no line and did not run its block. */
  QL_OUTSIDE_WINDOW = 9, /* the object is not in the window */
  QL_SPANS_LINES = 10,   /* the object lies on two lines; see QL_LINE_ALIGNED */
} ql_outcome;

static inline int ql_in_window(const volatile void *address) {
  return (uintptr_t)address - (uintptr_t)(QL_MEMORY_BASE) < QL_WINDOW_BYTES;
}

/* Why an object cannot have a section, or 0 if it can. */
static inline int ql_refusal(const volatile void *object, uintptr_t bytes) {
  if (!ql_in_window(object)) return QL_OUTSIDE_WINDOW;
  return (uintptr_t)object % QL_LINE_BYTES + bytes > QL_LINE_BYTES ? QL_SPANS_LINES : 0;
}

static inline volatile uint32_t *ql_alias(uintptr_t alias, const volatile void *address) {
  if (!ql_in_window(address)) QL_REFUSE();
  uintptr_t offset = (uintptr_t)address - (uintptr_t)(QL_MEMORY_BASE);
  return (volatile uint32_t *)((uintptr_t)(QL_ALIAS_BASE) + alias * QL_WINDOW_BYTES + offset);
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
  ql_outcome outcome = (ql_outcome)*ql_alias(QL_ALIAS_UNLOCK, (void *)(QL_MEMORY_BASE));
  ql_barrier();
  return outcome;
}

/* Runs the block that follows as a section on `*pointer`, which lies within one line:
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
#define QL_SECTION(outcome, view, pointer)                                                         \
  for (int ql_tries_ = QL_MAX_TRIES, ql_refused_ = __extension__({                                 \
         QL_STATIC_ASSERT(sizeof *(pointer) <= QL_LINE_BYTES,                                      \
                          "the object is larger than a line; guard it with a ql_mutex");           \
         0;                                                                                        \
       });                                                                                         \
       ql_tries_ > 0;                                                                              \
       ql_tries_ = ql_refused_ ? ((outcome) = (ql_outcome)ql_refused_, 0)                          \
                   : ((outcome) = ql_unlock()) == QL_COMMITTED ? 0 : ql_tries_ - 1)                \
    for (volatile __typeof__(*(pointer)) *view = (pointer), *ql_ran_ = 0;                          \
         !ql_ran_ && !(ql_refused_ = ql_refusal(view, sizeof *view)) &&                            \
         (view = (__typeof__(view))ql_lock(view), 1);                                              \
         ql_ran_ = (__typeof__(view))QL_LINE_BYTES)

#if QL_LINE_BYTES >= 4 /* a ticket must fit a line */
/* Guards data of any size, first come first served. All zeros is free. */
typedef struct QL_LINE_ALIGNED {
  volatile uint32_t next_ticket;
  volatile uint32_t now_serving;
} ql_mutex;

/* The mutex is taken only if this returns QL_COMMITTED. No limit ends the time that it is held. */
__attribute__((warn_unused_result)) static inline ql_outcome ql_mutex_lock(ql_mutex *mutex) {
  ql_outcome outcome;
  uint32_t ticket = 0;
  QL_SECTION(outcome, next, &mutex->next_ticket) {
    ticket = *next;
    *next = ticket + 1;
  }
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

#endif
