/* What a PicoRV32 of quantloom's cluster offers besides sections: its number, the time, atomics
 * and interrupts. */
#ifndef QL_CLUSTER_H
#define QL_CLUSTER_H

#include "ql_lock.h"

QL_STATIC_ASSERT((QL_MEMORY_BASE) == 0 && (QL_ALIAS_BASE) == 0 && QL_WINDOW_BYTES == 0x10000000,
                 "the cluster's window and aliases are fixed");

#define QL_ALIAS_SWAP 4
#define QL_ALIAS_ADD 5
#define QL_ALIAS_COMPARE_AND_SWAP 6
#define QL_ALIAS_REGISTERS 7
#define QL_ALIAS_COMMIT 8
#define QL_ALIAS_RESERVED 9

#define QL_REGISTER_CORE 0
#define QL_REGISTER_CORES 1
#define QL_REGISTER_FOUND 2
#define QL_REGISTER_EXPECTED 3
#define QL_REGISTER(number) (ql_alias(QL_ALIAS_REGISTERS, 0)[number])

#define QL_IRQ_TIMER 0
#define QL_IRQ_EXTERNAL 3

static inline uint32_t ql_core(void) { return QL_REGISTER(QL_REGISTER_CORE); }
static inline uint32_t ql_cores(void) { return QL_REGISTER(QL_REGISTER_CORES); }

/* Cycles since this core left reset. */
static inline uint32_t ql_cycles(void) {
  uint32_t cycles;
  __asm__ volatile("rdcycle %0" : "=r"(cycles));
  return cycles;
}

/* An atomic is a store to an alias, which leaves the word it found in a register. So an interrupt
 * handler must not use atomics while the code it interrupts does. Each returns the word found.
 * A word outside the window goes to QL_REFUSE. */
static inline uint32_t ql_atomic(uintptr_t alias, volatile uint32_t *word, uint32_t operand) {
  ql_barrier();
  *ql_alias(alias, word) = operand;
  ql_barrier();
  return QL_REGISTER(QL_REGISTER_FOUND);
}

static inline uint32_t ql_swap(volatile uint32_t *word, uint32_t value) {
  return ql_atomic(QL_ALIAS_SWAP, word, value);
}

static inline uint32_t ql_fetch_add(volatile uint32_t *word, uint32_t amount) {
  return ql_atomic(QL_ALIAS_ADD, word, amount);
}

static inline uint32_t ql_compare_and_swap(volatile uint32_t *word, uint32_t expected,
                                           uint32_t value) {
  QL_REGISTER(QL_REGISTER_EXPECTED) = expected;
  return ql_atomic(QL_ALIAS_COMPARE_AND_SWAP, word, value);
}

/* An atomic add in one instruction, for when the word found is of no interest. */
static inline void ql_add(volatile uint32_t *word, uint32_t amount) {
  *ql_alias(QL_ALIAS_ADD, word) = amount;
}

/* The shortest section. Others wait for every instruction between its LOCK and its UNLOCK, so here
 * LOCK is the first load, and the last store unlocks. It stands in for ql_lock. */
static inline uint32_t ql_lock_and_load(const volatile uint32_t *word) {
  ql_barrier();
  uint32_t value = *ql_alias(QL_ALIAS_LOCK, word);
  ql_barrier();
  return value;
}

/* A section store, and ql_unlock. Its outcome passes through the register of the atomics. */
static inline ql_outcome ql_store_and_unlock(volatile uint32_t *word, uint32_t value) {
  return (ql_outcome)ql_atomic(QL_ALIAS_COMMIT, word, value);
}

/* These two need a cluster with --reservations. */
static inline uint32_t ql_load_reserved(const volatile uint32_t *word) {
  ql_barrier();
  return *ql_alias(QL_ALIAS_RESERVED, word);
}

/* Gives 0 if it stored, as RISC-V's does. */
static inline uint32_t ql_store_conditional(volatile uint32_t *word, uint32_t value) {
  return ql_atomic(QL_ALIAS_RESERVED, word, value);
}

/* Enables the interrupts whose bits are set, and no others. This is PicoRV32's `maskirq`. */
static inline void ql_enable_irqs(uint32_t bits) {
  __asm__ volatile(".insn r CUSTOM_0, 0, 3, zero, %0, zero" : : "r"(~bits) : "memory");
}

/* Raises QL_IRQ_TIMER after so many cycles; 0 stops the timer. This is PicoRV32's `timer`. */
static inline void ql_set_timer(uint32_t cycles) {
  __asm__ volatile(".insn r CUSTOM_0, 0, 5, zero, %0, zero" : : "r"(cycles) : "memory");
}

#endif
