/* Each misuse of a section on a real core. Every one tries to spoil `guarded`. */
#include "rig.h"

#define SPOILED 0xBAD
#define LEAD_CYCLES 300

extern const struct { uint32_t irq_at, reset_at, meet_at; } arguments;
extern volatile struct {
  QL_LINE_ALIGNED uint32_t guarded;
  uint32_t ordinary;
  QL_LINE_ALIGNED uint32_t other;
  QL_LINE_ALIGNED uint32_t no_hold;
  uint32_t second_lock, stray_store, ordinary_store, too_long, tries;
  uint32_t interrupt, in_handler, reset, crossed[2], left_early, boots;
} results;

static void wait_until(uint32_t cycle) {
  while (ql_cycles() < cycle) {
  }
}

static void lock_and_spoil(volatile uint32_t *word) {
  *(volatile uint32_t *)ql_lock(word) = SPOILED;
}

void on_interrupt(void) {
  results.interrupt = ql_unlock();
  QL_SECTION(results.in_handler, word, &results.other) { *word += 1; }
}

static void alone(void) {
  results.no_hold = ql_unlock();

  lock_and_spoil(&results.guarded);
  lock_and_spoil(&results.other);
  results.second_lock = ql_unlock();

  lock_and_spoil(&results.guarded);
  *ql_alias(QL_ALIAS_SECTION, &results.other) = SPOILED;
  results.stray_store = ql_unlock();

  lock_and_spoil(&results.guarded);
  results.ordinary = 1;
  results.ordinary_store = ql_unlock();

  QL_SECTION(results.too_long, word, &results.guarded) {
    results.tries++;
    for (int i = 0; i < 100; i++) *word = SPOILED;
  }

  QL_SECTION(results.left_early, word, &results.other) {
    *word += 1;
    if (*word) break;
    *word = SPOILED;
  }
}

static void cross(uint32_t core) {
  volatile uint32_t *mine = core ? &results.other : &results.guarded;
  volatile uint32_t *theirs = core ? &results.guarded : &results.other;
  wait_until(arguments.meet_at - LEAD_CYCLES);
  ql_lock(mine);
  wait_until(arguments.meet_at);
  (void)*theirs;
  results.crossed[core] = ql_unlock();
}

int main(void) {
  if (ql_core() == 1) cross(1);
  if (ql_core() != 0) return 0;
  if (results.boots++) {
    results.reset = ql_unlock();
    return 0;
  }
  cross(0);
  alone();

  ql_enable_irqs(1 << QL_IRQ_EXTERNAL);
  wait_until(arguments.irq_at - LEAD_CYCLES);
  lock_and_spoil(&results.guarded);
  wait_until(arguments.reset_at - LEAD_CYCLES);
  lock_and_spoil(&results.guarded);
  wait_until(UINT32_MAX);
}
