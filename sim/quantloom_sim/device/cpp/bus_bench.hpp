// A simulated unit with a memory on its AXI4 master, and a host on its AXI4-Lite slave.
#pragma once

#include "axi_memory.hpp"

// Thrown once the cycle `reset_at` has come, and the unit has been reset.
struct WasReset {};

class BusBench {
  static constexpr unsigned kLongestAccess = 1000;

  Dut &dut_;
  Vtop &top_;
  bool stalls_, irq_ = false;

  template <class Sample>
  bool cycle(Sample sample) {
    memory.drive();
    dut_.settle();
    memory.sample();
    bool result = sample();
    dut_.edge();
    now++;
    if (top_.irq && !irq_) interrupted_at = now;
    irq_ = top_.irq;
    if (now >= reset_at) {
      reset();
      throw WasReset{};
    }
    return result;
  }

  // Runs cycles until `handshake` says that its channel has moved.
  template <class Handshake>
  void until(Handshake handshake) {
    for (unsigned waited = 0; !cycle(handshake); waited++)
      if (waited == kLongestAccess) throw Fault("a register access was never answered");
  }

  void reset() {
    top_.s_axil_awvalid = top_.s_axil_wvalid = top_.s_axil_arvalid = 0;
    top_.s_axil_bready = 1, top_.s_axil_rready = 0;
    memory.reset();
    dut_.reset();
    irq_ = false;
    reset_at = UINT64_MAX;
  }

 public:
  AxiMemory memory;
  uint64_t now = 0, written_at = 0, interrupted_at = 0, reset_at;

  BusBench(Dut &dut, double stall, uint64_t seed)
      : dut_(dut), top_(dut.top), stalls_(stall > 0), memory(dut, stall, seed) {
    reset();
  }

  bool irq() const { return irq_; }

  void idle(uint64_t cycles) {
    while (cycles--) cycle([] { return false; });
  }

  void write(uint32_t offset, uint32_t value) {
    top_.s_axil_awaddr = offset, top_.s_axil_wdata = value, top_.s_axil_wstrb = 0xF;
    top_.s_axil_awvalid = top_.s_axil_wvalid = 1;
    until([&] { return top_.s_axil_awready && top_.s_axil_wready; });
    top_.s_axil_awvalid = top_.s_axil_wvalid = 0;
    written_at = now;
    until([&] { return top_.s_axil_bvalid; });
  }

  uint32_t read(uint32_t offset) {
    uint32_t value = 0;
    if (top_.s_axil_rvalid) throw Fault("a register was given that nobody read");
    top_.s_axil_araddr = offset, top_.s_axil_arvalid = 1;
    until([&] { return top_.s_axil_arready; });
    top_.s_axil_arvalid = 0;
    if (stalls_) idle(now % 3);  // The answer must keep until it is taken.
    top_.s_axil_rready = 1;
    until([&] { return value = top_.s_axil_rdata, top_.s_axil_rvalid; });
    top_.s_axil_rready = 0;
    return value;
  }
};
