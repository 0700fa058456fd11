/* The lock benchmark: until a deadline, take the lock, add 1 to two words, let go, and think. */
#include "rig.h"
#include "software_locks.h"

enum kind { LINE, TAS, TICKET, MCS, AMO };

typedef struct {
  uint32_t first, second;
} pair;

extern const struct {
  uint32_t kind, data_apart, think, window_start, window_end;
} arguments;

extern struct {
  QL_LINE_ALIGNED software_lock lock;
  pair on_lock_line;
  QL_LINE_ALIGNED pair apart;
  QL_LINE_ALIGNED uint32_t in_window[MOST_CORES];
  uint32_t in_all[MOST_CORES];
} results;

static mcs_node nodes[MOST_CORES];

static inline void add_to(volatile pair *data) {
  data->first += 1;
  data->second += 1;
}

/* Inlined for each kind, so that no loop pays for choosing its lock. */
__attribute__((always_inline)) static inline void section(enum kind kind, pair *data,
                                                          mcs_node *node) {
  software_lock *lock = &results.lock;
  if (kind == LINE) {
    ql_outcome outcome;
    QL_SECTION(outcome, held, data) { add_to(held); }
    require(outcome == QL_COMMITTED);
  } else if (kind == TAS) {
    tas_acquire(lock);
    add_to(data);
    tas_release(lock);
  } else if (kind == TICKET) {
    uint32_t ticket = ticket_acquire(lock);
    add_to(data);
    ticket_release(lock, ticket);
  } else if (kind == MCS) {
    mcs_acquire(lock, node);
    add_to(data);
    mcs_release(lock, node);
  } else {
    ql_add(&data->first, 1);
    ql_add(&data->second, 1);
  }
}

__attribute__((always_inline)) static inline uint32_t repeat(enum kind kind, uint32_t deadline) {
  pair *data = arguments.data_apart ? &results.apart : &results.on_lock_line;
  mcs_node *node = &nodes[ql_core()];
  uint32_t sections = 0, think = arguments.think;
  for (; ql_cycles() < deadline; sections++) {
    section(kind, data, node);
    if (think) idle(think);
  }
  return sections;
}

__attribute__((noinline)) static uint32_t sections_until(uint32_t deadline) {
  switch (arguments.kind) {
    case LINE: return repeat(LINE, deadline);
    case TAS: return repeat(TAS, deadline);
    case TICKET: return repeat(TICKET, deadline);
    case MCS: return repeat(MCS, deadline);
    default: return repeat(AMO, deadline);
  }
}

int main(void) {
  uint32_t warm_up = sections_until(arguments.window_start);
  uint32_t measured = sections_until(arguments.window_end);
  results.in_window[ql_core()] = measured;
  results.in_all[ql_core()] = warm_up + measured;
}
