// A memory of adjustable latency on the unit's AXI4 master, which also checks the master's manners.
#pragma once

#include <deque>
#include <vector>

#include "address_space.hpp"

class AxiMemory {
  static constexpr uint8_t kOkay = 0, kSlaveError = 2, kIncrementing = 1;
  static constexpr uint64_t kPage = 4096;

  struct Burst {
    uint64_t address, beats, due;
    bool failed = false;
  };

  // Remembers what a channel offered and was not taken, which it must then offer again.
  struct Offer {
    std::string waiting;
    void check(const char *channel, bool valid, bool ready, const std::vector<Port> &ports) {
      if (waiting.empty() && (!valid || ready)) return;
      std::string beat;
      for (const Port &port : ports) beat.append(reinterpret_cast<char *>(port.bytes), port.size());
      if (!waiting.empty() && (!valid || beat != waiting))
        throw Fault(std::string("channel ") + channel + " changed a beat while it waited");
      waiting = ready ? "" : beat;
    }
  };

  Vtop &top_;
  Port rdata_, wdata_;
  std::vector<Port> ar_ports_, aw_ports_, w_ports_;
  Offer ar_, aw_, w_;
  Stalls ar_stalls_, r_stalls_, aw_stalls_, w_stalls_, b_stalls_;
  std::deque<Burst> reads_, writes_, answers_;
  struct Word {
    std::vector<uint8_t> bytes;
    uint64_t strobes;
    bool last;
  };
  std::deque<Word> words_;
  bool r_offered_ = false, b_offered_ = false;
  uint64_t now_ = 0;

  Burst burst(uint64_t address, unsigned length, unsigned size, unsigned kind) const {
    uint64_t beats = length + 1, end = address + beats * width();
    if (1u << size != width() || kind != kIncrementing || address % width())
      throw Fault("a burst is not one of whole, aligned words");
    if (address / kPage != (end - 1) / kPage) throw Fault("a burst crosses 4 KiB");
    space.require(address, beats * width());
    return {address, beats, now_ + latency};
  }

  bool is_faulty(uint64_t address) const { return address == faulty / width() * width(); }

  void write_words() {
    for (; !writes_.empty() && !words_.empty(); words_.pop_front()) {
      Burst &write = writes_.front();
      const Word &word = words_.front();
      write.failed |= is_faulty(write.address);
      for (size_t byte = 0; byte < width(); byte++)
        if (word.strobes >> byte & 1 && !write.failed)
          space.write(write.address + byte, word.bytes[byte]);
      write.address += width();
      if (word.last != (--write.beats == 0)) throw Fault("wlast is not on a burst's last word");
      if (!word.last) continue;
      answers_.push_back({0, 0, now_ + latency, write.failed});
      writes_.pop_front();
    }
  }

 public:
  AddressSpace space;
  // Cycles from a read's address to its first word, and from a write's last word to its answer.
  uint64_t latency = 1;
  // Reads and writes of the word that holds this address fail.
  uint64_t faulty = ~uint64_t{0};
  uint64_t words_read = 0, idle_cycles = 0;

  AxiMemory(Dut &dut, double stall, uint64_t seed)
      : top_(dut.top),
        rdata_(dut.port("m_axi_rdata")),
        wdata_(dut.port("m_axi_wdata")),
        ar_ports_{dut.port("m_axi_araddr"), dut.port("m_axi_arlen")},
        aw_ports_{dut.port("m_axi_awaddr"), dut.port("m_axi_awlen")},
        w_ports_{wdata_, dut.port("m_axi_wstrb")},
        ar_stalls_(stall, 5 * seed),
        r_stalls_(stall, 5 * seed + 1),
        aw_stalls_(stall, 5 * seed + 2),
        w_stalls_(stall, 5 * seed + 3),
        b_stalls_(stall, 5 * seed + 4) {}

  size_t width() const { return rdata_.size(); }

  bool has_open_bursts() const {
    return !reads_.empty() || !writes_.empty() || !words_.empty() || !answers_.empty() ||
           top_.m_axi_arvalid || top_.m_axi_awvalid || top_.m_axi_wvalid;
  }

  void reset() {
    reads_.clear(), writes_.clear(), answers_.clear(), words_.clear();
    ar_ = aw_ = w_ = {};
    top_.m_axi_rvalid = top_.m_axi_bvalid = r_offered_ = b_offered_ = false;
  }

  void drive() {
    top_.m_axi_arready = !ar_stalls_.next();
    top_.m_axi_awready = !aw_stalls_.next();
    top_.m_axi_wready = !w_stalls_.next();
    r_offered_ |= !r_stalls_.next() && !reads_.empty() && reads_.front().due <= now_;
    b_offered_ |= !b_stalls_.next() && !answers_.empty() && answers_.front().due <= now_;
    top_.m_axi_rvalid = r_offered_;
    top_.m_axi_bvalid = b_offered_;
    top_.m_axi_rid = top_.m_axi_bid = 0;
    if (r_offered_) {
      const Burst &read = reads_.front();
      space.read(read.address, width(), rdata_.bytes);
      top_.m_axi_rlast = read.beats == 1;
      top_.m_axi_rresp = is_faulty(read.address) ? kSlaveError : kOkay;
    }
    if (b_offered_) top_.m_axi_bresp = answers_.front().failed ? kSlaveError : kOkay;
  }

  void sample() {
    ar_.check("AR", top_.m_axi_arvalid, top_.m_axi_arready, ar_ports_);
    aw_.check("AW", top_.m_axi_awvalid, top_.m_axi_awready, aw_ports_);
    w_.check("W", top_.m_axi_wvalid, top_.m_axi_wready, w_ports_);
    if (top_.m_axi_arvalid && top_.m_axi_arready)
      reads_.push_back(
          burst(top_.m_axi_araddr, top_.m_axi_arlen, top_.m_axi_arsize, top_.m_axi_arburst));
    if (top_.m_axi_awvalid && top_.m_axi_awready)
      writes_.push_back(
          burst(top_.m_axi_awaddr, top_.m_axi_awlen, top_.m_axi_awsize, top_.m_axi_awburst));
    if (top_.m_axi_wvalid && top_.m_axi_wready)
      words_.push_back(
          {{wdata_.bytes, wdata_.bytes + width()}, top_.m_axi_wstrb, top_.m_axi_wlast != 0});
    write_words();
    idle_cycles++;
    if (r_offered_ && top_.m_axi_rready) {
      reads_.front().address += width();
      if (--reads_.front().beats == 0) reads_.pop_front();
      r_offered_ = false, words_read++, idle_cycles = 0;
    }
    if (b_offered_ && top_.m_axi_bready) answers_.pop_front(), b_offered_ = false, idle_cycles = 0;
    now_++;
  }
};
