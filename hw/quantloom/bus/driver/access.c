/* The driver of ql_unit; ql_unit.h says how to use it. */
#include "ql_unit.h"

#define REG(name) QL_UNIT_REG_##name
#define ALL_BITS 0xFFFFFFFFu

static uint32_t get(const ql_unit *unit, uint32_t offset) {
  if (unit->read32) return unit->read32(unit->base, offset);
  return ((volatile uint32_t *)unit->base)[offset / 4];
}

static void set(const ql_unit *unit, uint32_t offset, uint32_t value) {
  if (unit->write32)
    unit->write32(unit->base, offset, value);
  else
    ((volatile uint32_t *)unit->base)[offset / 4] = value;
}

static void set_address(const ql_unit *unit, uint32_t offset, uint64_t address) {
  set(unit, offset, (uint32_t)address);
  if (QL_UNIT_ADDR_BITS > 32) set(unit, offset + 4, (uint32_t)(address >> 32));
}

/* Orders plain accesses to the buffers against those to the registers, for the CPU and the compiler.
 * C's own fences order only what other CPUs see, which on RISC-V and Arm leaves devices out. */
#ifndef QL_UNIT_FENCE
#if !defined(__GNUC__)
#error "define QL_UNIT_FENCE() as this compiler's full memory and I/O fence"
#elif defined(__riscv)
#define QL_UNIT_FENCE() __asm__ __volatile__("fence iorw, iorw" ::: "memory")
#elif defined(__aarch64__) || (defined(__arm__) && (__ARM_ARCH >= 7 || __ARM_ARCH_PROFILE == 'M'))
#define QL_UNIT_FENCE() __asm__ __volatile__("dsb sy" ::: "memory")
#elif defined(__x86_64__)
#define QL_UNIT_FENCE() __asm__ __volatile__("mfence" ::: "memory")
#else
#define QL_UNIT_FENCE() __sync_synchronize()
#endif
#endif

static int keeps_coherent(const ql_unit *unit) {
  return unit->coherent || (unit->flush && unit->invalidate);
}

static ql_unit_status wait_until_clear(const ql_unit *unit, uint32_t status_bit) {
  for (uint32_t polls = 0; get(unit, REG(STATUS)) & status_bit; polls++) {
    if (polls == unit->timeout_polls) return QL_UNIT_TIMEOUT;
    if (unit->pause) unit->pause(unit->base);
  }
  QL_UNIT_FENCE();
  return QL_UNIT_OK;
}

static uint32_t take(const ql_unit *unit, uint32_t offset) {
  uint32_t bits = get(unit, offset);
  set(unit, offset, bits);
  return bits;
}

static int reachable(uint64_t address, uint64_t bytes) {
  uint64_t last = ~(uint64_t)0 >> (64 - QL_UNIT_ADDR_BITS);
  return address <= last && bytes - 1 <= last - address;
}
