/* The usual spinlocks, made of atomics, to compare the line lock with. All zeros is free. */
#ifndef SOFTWARE_LOCKS_H
#define SOFTWARE_LOCKS_H

#include "ql_cluster.h"

#define SHORTEST_BACK_OFF 64
#define LONGEST_BACK_OFF 4096

typedef struct {
  volatile uint32_t word; /* the flag, the next ticket or the tail of the queue */
  volatile uint32_t now_serving;
} software_lock;

typedef struct QL_LINE_ALIGNED mcs_node {
  volatile uint32_t waits;
  struct mcs_node *volatile next;
} mcs_node;

static inline void idle(uint32_t cycles) {
  for (uint32_t start = ql_cycles(); ql_cycles() - start < cycles;) {
  }
}

static inline void tas_acquire(software_lock *lock) {
  for (uint32_t back_off = SHORTEST_BACK_OFF; ql_swap(&lock->word, 1);) {
    idle(back_off);
    if (back_off < LONGEST_BACK_OFF) back_off *= 2;
  }
}

static inline void tas_release(software_lock *lock) {
  ql_barrier();
  lock->word = 0;
}

static inline uint32_t ticket_acquire(software_lock *lock) {
  uint32_t ticket = ql_fetch_add(&lock->word, 1);
  while (lock->now_serving != ticket) {
  }
  ql_barrier();
  return ticket;
}

static inline void ticket_release(software_lock *lock, uint32_t ticket) {
  ql_barrier();
  lock->now_serving = ticket + 1;
}

static inline void mcs_acquire(software_lock *lock, mcs_node *node) {
  node->next = 0;
  node->waits = 1;
  mcs_node *tail = (mcs_node *)ql_swap(&lock->word, (uintptr_t)node);
  if (tail) {
    tail->next = node;
    while (node->waits) {
    }
  }
  ql_barrier();
}

static inline void mcs_release(software_lock *lock, mcs_node *node) {
  ql_barrier();
  mcs_node *next = node->next;
  if (!next) {
    if (ql_compare_and_swap(&lock->word, (uintptr_t)node, 0) == (uintptr_t)node) return;
    while (!(next = node->next)) {
    }
  }
  next->waits = 0;
}

#endif
