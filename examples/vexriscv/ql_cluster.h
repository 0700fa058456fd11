/* What the rig's programs use of the cluster's header, for cores that have only the lock. */
#ifndef QL_CLUSTER_H
#define QL_CLUSTER_H

/* VexRiscv caches nothing from here up. */
#define QL_MEMORY_BASE 0x80000000
#include "ql_lock.h"

/* The words of system.v's own registers. */
#define SYSTEM ((volatile uint32_t *)0xF0000000)

static inline uint32_t ql_core(void) { return SYSTEM[0]; }
static inline uint32_t ql_cores(void) { return SYSTEM[1]; }
static inline uint32_t ql_cycles(void) { return SYSTEM[2]; }

/* These cores have no atomics, so each is a section. */
#define ATOMICALLY(word, new_value)                                     \
  uint32_t found = 0;                                                   \
  ql_outcome outcome;                                                   \
  QL_SECTION(outcome, held, word) found = *held, *held = (new_value);   \
  if (outcome != QL_COMMITTED) QL_REFUSE();                             \
  return found

static inline uint32_t ql_swap(volatile uint32_t *word, uint32_t value) { ATOMICALLY(word, value); }

static inline uint32_t ql_fetch_add(volatile uint32_t *word, uint32_t amount) {
  ATOMICALLY(word, found + amount);
}

static inline uint32_t ql_compare_and_swap(volatile uint32_t *word, uint32_t expected,
                                           uint32_t value) {
  ATOMICALLY(word, found == expected ? value : found);
}

#define ql_add ql_fetch_add

#endif
