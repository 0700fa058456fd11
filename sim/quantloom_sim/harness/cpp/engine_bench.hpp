// The simulated engine with its memory, and the hooks through which the C driver reaches it.
#pragma once

#include <functional>

#include "axi_memory.hpp"
#include "ql_engine.h"

// Reads a job from the program's arguments, which give its fields in order.
inline ql_engine_job job_from(char **arguments) {
  auto number = [&] { return strtoull(*arguments++, nullptr, 10); };
  ql_engine_job job;
  job.format = number(), job.rows = number(), job.columns = number(), job.vectors = number();
  job.weights = number(), job.inputs = number(), job.results = number();
  job.input_stride = number(), job.result_stride = number();
  return job;
}

class EngineBench {
  static constexpr unsigned kLongestPause = 4096, kLongestAccess = 1000;

  Dut &dut_;
  Vtop &top_;
  bool stalls_, irq_ = false;

  // Runs cycles until `handshake` says that its channel has moved.
  template <class Handshake>
  void until(Handshake handshake) {
    for (unsigned waited = 0; !cycle(handshake); waited++)
      if (waited == kLongestAccess) throw Fault("a register access was never answered");
  }

  // Sleeps until the interrupt, and acknowledges it as a handler would.
  void pause() {
    for (unsigned waited = 0; waited < kLongestPause && !top_.irq; waited++) idle(1);
    if (top_.irq) ql_engine_acknowledge_interrupt(&driver);
  }

  static EngineBench &of(void *base) { return *static_cast<EngineBench *>(base); }

 public:
  AxiMemory memory;
  ql_engine driver = {};
  uint64_t now = 0, first_start = 0, last_interrupt = 0;
  std::function<void()> after_each_cycle = [] {};

  EngineBench(Dut &dut, double stall, uint64_t seed)
      : dut_(dut), top_(dut.top), stalls_(stall > 0), memory(dut, stall, seed) {
    driver.base = this;
    driver.coherent = 1;
    driver.timeout_polls = UINT32_MAX;
    driver.read32 = [](void *base, uint32_t offset) { return of(base).read(offset); };
    driver.write32 = [](void *base, uint32_t at, uint32_t value) { of(base).write(at, value); };
    driver.pause = [](void *base) { of(base).pause(); };
    reset();
  }

  bool irq() const { return irq_; }

  void reset() {
    top_.s_axil_awvalid = top_.s_axil_wvalid = top_.s_axil_arvalid = 0;
    top_.s_axil_bready = top_.s_axil_rready = 1;
    memory.reset();
    dut_.reset();
    first_start = last_interrupt = irq_ = 0;
  }

  template <class Sample>
  bool cycle(Sample sample) {
    memory.drive();
    dut_.settle();
    memory.sample();
    bool result = sample();
    dut_.edge();
    now++;
    if (top_.irq && !irq_) last_interrupt = now;
    irq_ = top_.irq;
    after_each_cycle();
    return result;
  }

  void idle(uint64_t cycles) {
    while (cycles--) cycle([] { return false; });
  }

  void write(uint32_t offset, uint32_t value) {
    top_.s_axil_awaddr = offset, top_.s_axil_wdata = value, top_.s_axil_wstrb = 0xF;
    top_.s_axil_awvalid = top_.s_axil_wvalid = 1;
    until([&] { return top_.s_axil_awready && top_.s_axil_wready; });
    top_.s_axil_awvalid = top_.s_axil_wvalid = 0;
    if (offset == QL_ENGINE_REG_COMMAND && value & QL_ENGINE_COMMAND_START && !first_start)
      first_start = now;
    until([&] { return top_.s_axil_bvalid; });
  }

  uint32_t read(uint32_t offset) {
    uint32_t value = 0;
    top_.s_axil_araddr = offset, top_.s_axil_arvalid = 1;
    until([&] { return top_.s_axil_arready; });
    top_.s_axil_arvalid = top_.s_axil_rready = 0;
    if (stalls_) idle(now % 3);  // The answer must keep until it is taken.
    top_.s_axil_rready = 1;
    until([&] { return value = top_.s_axil_rdata, top_.s_axil_rvalid; });
    return value;
  }
};
