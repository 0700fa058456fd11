// Runs one matrix product through the C driver, on the memory image in memory.bin.
//
// Arguments: stall seed reset_at patience latency base size, then the fields of a ql_engine_job.
#include "engine_bench.hpp"

namespace {

constexpr uint64_t kCyclesBetweenReports = 1 << 16;

struct ResetNow {};

void run(Dut &dut, char **arguments) {
  auto number = [&] { return strtoull(*arguments++, nullptr, 10); };
  double stall = atof(*arguments++);
  uint64_t seed = number(), reset_at = number(), patience = number();
  EngineBench bench(dut, stall, seed);
  AxiMemory &memory = bench.memory;
  memory.latency = number(), memory.base = number();
  memory.bytes.resize(number());
  transfer_file("memory.bin", memory.bytes, false);
  ql_engine_job job = job_from(arguments);

  bench.after_each_cycle = [&] {
    if (reset_at && bench.first_start && bench.now == bench.first_start + reset_at)
      throw ResetNow{};
    if (memory.idle_cycles > patience + memory.latency) throw Fault("the engine hung");
    if (bench.now % kCyclesBetweenReports == 0) report_progress(kCyclesBetweenReports);
  };
  uint32_t flags = 0;
  auto multiply = [&] {
    ql_engine_status status = ql_engine_init(&bench.driver);
    ql_engine_enable_interrupt(&bench.driver, QL_ENGINE_EVENTS_DONE);
    if (!status) status = ql_engine_matmul(&bench.driver, &job, &flags);
    if (status && !flags)
      throw Fault(std::string("the driver said: ") + ql_engine_status_text(status));
    if (memory.has_open_bursts()) throw Fault("the engine ended with a burst open");
  };
  try {
    multiply();
    if (reset_at) throw Fault("the run was over before its reset");
  } catch (ResetNow) {
    reset_at = 0;
    bench.reset();
    multiply();
  }

  ql_engine_counters counters = ql_engine_read_counters(&bench.driver);
  transfer_file("memory.bin", memory.bytes, true);
  printf("result: %llu %u %u %u %u\n",
         static_cast<unsigned long long>(bench.last_interrupt - bench.first_start), flags,
         counters.working, counters.read_wait, counters.write_wait);
}

}  // namespace

int main(int argc, char **argv) {
  return simulate(argc, argv, [&](Dut &dut) { run(dut, argv + 1); });
}
