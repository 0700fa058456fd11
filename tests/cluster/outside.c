/* Addresses that are no memory of the cluster's. Each would reach `word` through another alias. */
#include "rig.h"

extern const struct { uint32_t call; } arguments;
extern volatile struct {
  QL_LINE_ALIGNED uint32_t word;
  uint32_t section, mutex, straddling, returned;
} results;

static QL_LINE_ALIGNED uint32_t two_lines[16];

static void *above(uintptr_t distance) { return (void *)((uintptr_t)&results.word + distance); }

int main(void) {
  if (ql_core() != 0) return 0;
  uint32_t *outside = above(0x10000000);
  QL_SECTION(results.section, word, outside) { results.word = *word = 1; }
  results.mutex = ql_mutex_lock(above(0x80000000));
  uint32_t(*across)[2] = (void *)&two_lines[7];
  QL_SECTION(results.straddling, pair, across) { results.word = (*pair)[0] + 1; }

  switch (arguments.call) {
    case 0: ql_lock(outside); break;
    case 1: ql_swap(outside, 1); break;
    case 2: ql_fetch_add(outside, 1); break;
    case 3: ql_compare_and_swap(outside, 0, 1); break;
    case 4: ql_add(outside, 1); break;
    default: ql_swap(ql_lock(&results.word), 1);
  }
  results.returned = 1;
}
