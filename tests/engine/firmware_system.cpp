// One memory for the CPU and the engine. The firmware ends by storing its status to kExit.
#include "axi_memory.hpp"

constexpr uint32_t kExit = 0x20000000, kMostCycles = 5000000;

int main(int argc, char **argv) {
  return simulate(argc, argv, [&](Dut &dut) {
    Vtop &top = dut.top;
    AxiMemory memory(dut, 0, 0);
    std::vector<uint8_t> bytes(atoi(argv[1]));
    memory.space.regions[0] = {bytes.data(), bytes.size()};
    transfer_file("ram.bin", bytes, false);
    memory.reset();
    top.ram_ready = 0;
    dut.reset();
    for (uint32_t cycle = 0; !(top.ram_valid && top.ram_address == kExit); cycle++) {
      if (cycle == kMostCycles) throw Fault("the firmware never ended");
      top.ram_ready = top.ram_valid;
      if (top.ram_valid) {
        uint8_t *word = &bytes.at(top.ram_address);
        memcpy(&top.ram_read_data, word, 4);
        for (int byte = 0; byte < 4; byte++)
          if (top.ram_strobes >> byte & 1) word[byte] = top.ram_write_data >> 8 * byte;
      }
      memory.drive();
      dut.settle();
      memory.sample();
      dut.edge();
    }
    transfer_file("ram.bin", bytes, true);
    printf("status %u\n", top.ram_write_data);
  });
}
