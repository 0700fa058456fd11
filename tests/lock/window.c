/* A section on the object at argv[1], where only the pages at argv[2...] exist: the object's
 * section alias, its LOCK alias and the UNLOCK word. Any other access is a fault. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "ql_lock.h"

typedef struct {
  uint32_t words[WORDS];
} object;

static void *address(const char *text) { return (void *)strtoull(text, 0, 0); }

int main(int argc, char **argv) {
  for (int i = 2; i < argc; i++) {
    void *page = (void *)((uintptr_t)address(argv[i]) & ~(uintptr_t)0xFFFF);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    if (mmap(page, 0x10000, PROT_READ | PROT_WRITE, flags, -1, 0) != page) return 2;
  }
  ql_outcome outcome;
  uintptr_t written = 0;
  QL_SECTION(outcome, held, (object *)address(argv[1])) {
    held->words[0] = 1;
    written = (uintptr_t)held;
  }
  printf("%d %llu\n", outcome, (unsigned long long)written);
}
