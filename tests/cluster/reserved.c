/* Load-reserved and store-conditional, and the shortest section, case by case and then in a race. */
#include "rig.h"
#include "software_locks.h"

extern const struct { uint32_t rounds; } arguments;
extern struct {
  uint32_t alone, again, other_line, after_same_value, kept, found, committed, without_hold;
  QL_LINE_ALIGNED volatile uint32_t word;
  QL_LINE_ALIGNED volatile uint32_t counter;
  QL_LINE_ALIGNED volatile uint32_t most_tries[MOST_CORES];
} results;

static QL_LINE_ALIGNED volatile uint32_t step;

static void cases(void) {
  results.alone = ql_store_conditional(&results.word, ql_load_reserved(&results.word) + 5);
  results.again = ql_store_conditional(&results.word, 9);
  ql_load_reserved(&results.word);
  results.other_line = ql_store_conditional(&results.counter, 9);
  ql_load_reserved(&results.word);
  step = 1;
  while (step != 2) {
  }
  results.after_same_value = ql_store_conditional(&results.word, 9);
  results.kept = results.word;
  uint32_t found = ql_lock_and_load(&results.word);
  results.committed = ql_store_and_unlock(&results.word, found + 1);
  results.found = found;
  results.without_hold = ql_store_and_unlock(&results.word, 9);
  step = 3;
}

int main(void) {
  uint32_t core = ql_core();
  if (core == 0) cases();
  if (core == 1) {
    while (step != 1) {
    }
    results.word = 5;
    step = 2;
  }
  while (step != 3) {
  }
  /* One core only ever reserves. The others use no back-off, so nothing but the guard helps them. */
  if (core == 3) {
    while (ql_load_reserved(&results.counter) < 3 * arguments.rounds) {
    }
    return 0;
  }
  uint32_t most = 0;
  for (uint32_t round = 0; round < arguments.rounds; round++) {
    uint32_t tries = 1;
    while (ql_store_conditional(&results.counter, ql_load_reserved(&results.counter) + 1)) tries++;
    if (round && tries > most) most = tries; /* the first has to fetch its code */
  }
  results.most_tries[core] = most;
}
