// The simulated unit, for every C++ loop: its clock, its reset, its ports and its waveform.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include "Vtop.h"
#include "verilated.h"
#if VM_TRACE
#include "verilated_fst_c.h"
#endif

// Thrown when the hardware breaks a promise.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A port of any width, as little-endian bytes.
struct Port {
  uint8_t *bytes = nullptr;
  size_t width = 0;

  explicit operator bool() const { return bytes != nullptr; }
  size_t size() const { return (width + 7) / 8; }
  void get(void *to) const { memcpy(to, bytes, size()); }
  void set(const void *from) const {
    memcpy(bytes, from, size());
    // Verilator counts on the bits above the width being zero.
    if (width % 8) bytes[width / 8] &= (1u << width % 8) - 1;
  }
};

// One cycle: drive the inputs, settle(), read the outputs, then edge().
class Dut {
  VerilatedContext context_;
#if VM_TRACE
  VerilatedFstC waves_;
#endif

  VerilatedContext *configured(int argc, char **argv) {
    context_.commandArgs(argc, argv);
    context_.traceEverOn(VM_TRACE);
    context_.threads(1);
    return &context_;
  }

  void evaluate(bool clock) {
    top.clk = clock;
    top.eval();
#if VM_TRACE
    waves_.dump(context_.time());
    context_.timeInc(5000);
#endif
  }

 public:
  Vtop top;

  Dut(int argc, char **argv) : top(configured(argc, argv)) {
#if VM_TRACE
    top.trace(&waves_, 99);
    waves_.open("dump.fst");
#endif
  }

  ~Dut() {
    top.final();
#if VM_TRACE
    waves_.close();
#endif
  }

  // An empty Port if the unit has none of that name.
  Port port(const std::string &name) {
#define PORT(field, width) \
  if (name == #field) return Port{reinterpret_cast<uint8_t *>(&top.field), width};
#include "ports.inc"
#undef PORT
    return Port{};
  }

  void settle() { evaluate(false); }
  void edge() { evaluate(true); }

  // One cycle of reset. Inputs start out random, so drive them first.
  void reset() {
    top.rst = 1;
    settle();
    edge();
    top.rst = 0;
  }
};

// A small, seeded generator (splitmix64), since <random> is slow to compile.
class Random {
  uint64_t state_;

 public:
  explicit Random(uint64_t seed) : state_(seed) {}
  uint64_t next() {
    uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
  }
  bool chance(double probability) { return (next() >> 11) * 0x1p-53 < probability; }
};

// Says when one end of a stream sits out a cycle. Rare long pauses fill and drain the FIFOs.
class Stalls {
  static constexpr unsigned kLongestPause = 128;
  Random random_;
  double chance_;
  unsigned pause_ = 0;

 public:
  Stalls(double chance, uint64_t seed) : random_(seed), chance_(chance) {}
  bool next() {
    if (chance_ == 0) return false;
    if (pause_) return pause_--;
    if (random_.chance(chance_ / kLongestPause)) pause_ = random_.next() % kLongestPause;
    return random_.chance(chance_);
  }
};

// Fills `data` from a file, or saves it to one.
inline void transfer_file(const std::string &name, std::vector<uint8_t> &data, bool save) {
  FILE *file = fopen(name.c_str(), save ? "wb" : "rb");
  auto moved = [&] {
    return save ? fwrite(data.data(), 1, data.size(), file)
                : fread(data.data(), 1, data.size(), file);
  };
  if (!file || moved() != data.size() || fclose(file)) {
    perror(name.c_str());
    exit(1);
  }
}

inline void report_progress(uint64_t more) {
  printf("progress: %llu\n", static_cast<unsigned long long>(more));
  fflush(stdout);
}

// The body of main(): runs `loop` on the unit, and reports a Fault to the caller.
template <class Loop>
int simulate(int argc, char **argv, Loop loop) {
  Dut dut(argc, argv);
  try {
    loop(dut);
  } catch (const Fault &fault) {
    printf("fault: %s\n", fault.what());
    return 1;
  }
  return 0;
}
