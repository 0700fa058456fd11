// The simulated engine with its memory, and the hooks through which the C driver reaches it.
#pragma once

#include "bus_bench.hpp"
#include "ql_engine.h"

class EngineBench : public BusBench {
  static constexpr unsigned kLongestPause = 4096;

  static EngineBench &of(void *base) { return *static_cast<EngineBench *>(base); }

 public:
  ql_engine driver = {};
  // All of the memory, which keeps its size.
  std::vector<uint8_t> bytes;
  const uint64_t base;

  EngineBench(Dut &dut, double stall, uint64_t base, uint64_t size)
      : BusBench(dut, stall, 1), bytes(size), base(base) {
    memory.space.regions[base] = {bytes.data(), size};
    driver.base = this;
    driver.coherent = 1;
    driver.timeout_polls = 100000;
    driver.read32 = [](void *base, uint32_t offset) { return of(base).read(offset); };
    driver.write32 = [](void *base, uint32_t at, uint32_t value) { of(base).write(at, value); };
  }

  // For the driver's `pause`: sleeps until the interrupt, and acknowledges it as a handler would.
  static void sleep(void *base) {
    EngineBench &bench = of(base);
    for (unsigned waited = 0; waited < kLongestPause && !bench.irq(); waited++) bench.idle(1);
    if (bench.irq()) ql_engine_acknowledge_interrupt(&bench.driver);
  }
};
