// Joins the demo's UART pins to the pseudo-terminal on standard input, until that is closed.
//
// Arguments: bit_cycles.
#include <poll.h>
#include <unistd.h>

#include "dut.hpp"

namespace {

constexpr unsigned kFrameBits = 10;  // start, eight of data, stop
// After this long with nothing on the line the clock stops, so that an idle board costs no CPU.
constexpr unsigned kCyclesBeforeSleep = 1 << 16;

// The host's receiver: samples each bit of the demo's `tx` in its middle.
class Receiver {
  unsigned bit_cycles_, cycle_ = 0, frame_ = 0;

 public:
  explicit Receiver(unsigned bit_cycles) : bit_cycles_(bit_cycles) {}

  // Takes one cycle's level. Returns the byte that it completes, or -1.
  int step(bool level) {
    if (cycle_ == 0 && level) return -1;
    unsigned bit = cycle_ / bit_cycles_;
    if (cycle_++ % bit_cycles_ != bit_cycles_ / 2) return -1;
    frame_ |= level << bit;
    if (bit < kFrameBits - 1) return -1;
    if (!level) throw Fault("the demo sent a byte without a stop bit");
    int byte = frame_ >> 1 & 0xFF;
    cycle_ = frame_ = 0;
    return byte;
  }
};

void run(Dut &dut, unsigned bit_cycles) {
  Receiver receiver(bit_cycles);
  dut.top.rx = 1;
  dut.reset();
  for (unsigned quiet_cycles = 0;;) {
    pollfd line{STDIN_FILENO, POLLIN, 0};
    unsigned frame = ~0u;
    if (poll(&line, 1, quiet_cycles > kCyclesBeforeSleep ? -1 : 0) > 0) {
      uint8_t byte;
      if (read(line.fd, &byte, 1) != 1) return;
      frame = (1 << 8 | byte) << 1;
      quiet_cycles = 0;
    }
    for (unsigned cycle = 0; cycle < kFrameBits * bit_cycles; cycle++, quiet_cycles++) {
      dut.top.rx = frame >> cycle / bit_cycles & 1;
      dut.settle();
      if (int received = receiver.step(dut.top.tx); received >= 0) {
        uint8_t byte = received;
        if (write(line.fd, &byte, 1) != 1) return;
        quiet_cycles = 0;
      }
      dut.edge();
    }
  }
}

}  // namespace

int main(int argc, char **argv) {
  return simulate(argc, argv, [&](Dut &dut) { run(dut, atoi(argv[1])); });
}
