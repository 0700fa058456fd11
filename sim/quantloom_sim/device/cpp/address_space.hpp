// What lies at each address: pieces of memory of any size and alignment, with gaps between them.
#pragma once

#include <algorithm>
#include <map>
#include <memory>

#include "dut.hpp"

struct Region {
  uint8_t *bytes;
  uint64_t size;
  bool writable = true;  // by the unit
  std::shared_ptr<void> owner = nullptr;
};

class AddressSpace {
 public:
  std::map<uint64_t, Region> regions;

  // Calls `visit(bytes, size, writable)` for each piece of a range, in order.
  template <class Visit>
  void each_piece(uint64_t address, uint64_t size, Visit visit) const {
    while (size) {
      auto after = regions.upper_bound(address);
      if (after == regions.begin()) throw Fault("a burst leaves the memory");
      const auto &found = *--after;
      uint64_t skipped = address - found.first;
      if (skipped >= found.second.size) throw Fault("a burst leaves the memory");
      uint64_t part = std::min(size, found.second.size - skipped);
      visit(found.second.bytes + skipped, part, found.second.writable);
      address += part, size -= part;
    }
  }

  void require(uint64_t address, uint64_t size) const {
    each_piece(address, size, [](uint8_t *, uint64_t, bool) {});
  }

  void read(uint64_t address, uint64_t size, uint8_t *to) const {
    each_piece(address, size, [&](uint8_t *bytes, uint64_t part, bool) {
      to = std::copy_n(bytes, part, to);
    });
  }

  void write(uint64_t address, uint8_t value) {
    each_piece(address, 1, [&](uint8_t *byte, uint64_t, bool writable) {
      if (writable) return void(*byte = value);
      char text[64];
      snprintf(text, sizeof text, "a burst writes to read-only memory, at 0x%llX",
               static_cast<unsigned long long>(address));
      throw Fault(text);
    });
  }
};
