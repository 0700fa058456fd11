// The C driver against the RTL. test_driver.py writes the files and names the scenario.
//
// Arguments: scenario stall base size. job.bin holds the fields of a ql_engine_job, as uint64.
#include <map>

#include "engine_bench.hpp"

#define CHECK(condition) \
  if (!(condition)) throw Fault("line " + std::to_string(__LINE__) + ": " #condition + context)

namespace {

EngineBench *bench;
ql_engine *engine;
ql_engine_job job;
std::vector<uint8_t> before, expected;
std::string context;

uint32_t events() { return bench->read(QL_ENGINE_REG_EVENTS); }
void start() { bench->write(QL_ENGINE_REG_COMMAND, QL_ENGINE_COMMAND_START); }

// Each byte is as it was or as it should become: nothing stray, and no wrong result.
void check_left_clean() {
  CHECK(!bench->memory.has_open_bursts());
  bench->idle(40);
  CHECK(!bench->memory.has_open_bursts());
  for (size_t i = 0; i < before.size(); i++)
    CHECK(bench->bytes[i] == before[i] || bench->bytes[i] == expected[i]);
}

void check_next_job_runs() {
  bench->memory.faulty = ~uint64_t{0};
  bench->bytes = before;
  uint32_t flags = 7;
  CHECK(ql_engine_matmul(engine, &job, &flags) == QL_ENGINE_OK);
  CHECK(flags == 0);
  CHECK(bench->bytes == expected);
  bench->bytes = before;
}

void abort_at_every_cycle() {
  for (unsigned wait = 0;; wait++) {
    context = " after " + std::to_string(wait) + " cycles";
    CHECK(ql_engine_submit(engine, &job) == QL_ENGINE_OK);
    if (wait % 2) start();
    bench->idle(wait / 2);
    bool was_over = !(bench->read(QL_ENGINE_REG_STATUS) & QL_ENGINE_STATUS_BUSY);
    bench->write(QL_ENGINE_REG_COMMAND, QL_ENGINE_COMMAND_ABORT);
    CHECK(ql_engine_wait(engine, nullptr) == QL_ENGINE_ABORTED);
    check_left_clean();
    check_next_job_runs();
    if (was_over && wait % 2) break;
  }
}

void fail_words(uint64_t address, uint64_t bytes, ql_engine_status status) {
  for (uint64_t at = address; at < address + bytes; at += QL_ENGINE_BUS_BYTES) {
    context = " at " + std::to_string(at - bench->base);
    bench->memory.faulty = at;
    CHECK(ql_engine_matmul(engine, &job, nullptr) == status);
    check_left_clean();
    check_next_job_runs();
  }
}

void bus_error_at_every_word() {
  fail_words(job.weights, job.rows * job.columns / 32 * 18, QL_ENGINE_READ_ERROR);
  for (uint64_t v = 0; v < job.vectors; v++) {
    fail_words(job.inputs + v * job.input_stride, job.columns / 32 * 34, QL_ENGINE_READ_ERROR);
    fail_words(job.results + v * job.result_stride, 4 * job.rows, QL_ENGINE_WRITE_ERROR);
  }
}

void hardware_refuses_bad_jobs() {
  const struct {
    uint32_t offset, value;
    ql_engine_status status;
  } cases[] = {
      {QL_ENGINE_REG_FORMAT, 8, QL_ENGINE_BAD_FORMAT},
      {QL_ENGINE_REG_FORMAT, 256 + job.format, QL_ENGINE_BAD_FORMAT},
      {QL_ENGINE_REG_FORMAT, QL_ENGINE_FORMAT_Q4_K, QL_ENGINE_BAD_SHAPE},
      {QL_ENGINE_REG_ROWS, 0, QL_ENGINE_BAD_SHAPE},
      {QL_ENGINE_REG_ROWS, QL_ENGINE_MAX_ROWS + 2, QL_ENGINE_BAD_SHAPE},
      {QL_ENGINE_REG_COLUMNS, 0, QL_ENGINE_BAD_SHAPE},
      {QL_ENGINE_REG_COLUMNS, 33, QL_ENGINE_BAD_SHAPE},
      {QL_ENGINE_REG_COLUMNS, QL_ENGINE_BUFFER_BYTES + 32, QL_ENGINE_BAD_SHAPE},
      {QL_ENGINE_REG_COLUMNS, 0x80000020, QL_ENGINE_BAD_SHAPE},
      {QL_ENGINE_REG_VECTORS, 0, QL_ENGINE_BAD_SHAPE},
      {QL_ENGINE_REG_VECTORS, QL_ENGINE_VECTORS + 1, QL_ENGINE_BAD_SHAPE},
      {QL_ENGINE_REG_VECTORS, 0x101, QL_ENGINE_BAD_SHAPE},
      {QL_ENGINE_REG_INPUTS_LOW, uint32_t(job.inputs) + 1, QL_ENGINE_MISALIGNED},
      {QL_ENGINE_REG_RESULTS_LOW, uint32_t(job.results) + 4, QL_ENGINE_MISALIGNED},
      {QL_ENGINE_REG_INPUT_STRIDE, job.input_stride + 2, QL_ENGINE_MISALIGNED},
      {QL_ENGINE_REG_RESULT_STRIDE, job.result_stride + 4, QL_ENGINE_MISALIGNED},
  };
  check_next_job_runs();
  for (const auto &bad : cases) {
    context = " in case " + std::to_string(&bad - cases);
    uint64_t words_read = bench->memory.words_read;
    bench->write(bad.offset, bad.value);
    start();
    CHECK(ql_engine_wait(engine, nullptr) == bad.status);
    CHECK(bench->memory.words_read == words_read && bench->bytes == before);
    check_next_job_runs();
  }
}

void driver_refuses_bad_jobs() {
  auto status = [](void (*change)(ql_engine_job &)) {
    ql_engine_job bad = job;
    change(bad);
    uint64_t now = bench->now;
    ql_engine_status found = ql_engine_matmul(engine, &bad, nullptr);
    CHECK(ql_engine_submit(engine, &bad) == found && bench->now == now);
    return found;
  };
  CHECK(status([](ql_engine_job &j) { j.format = 8; }) == QL_ENGINE_BAD_FORMAT);
  CHECK(status([](ql_engine_job &j) { j.rows = 0; }) == QL_ENGINE_BAD_SHAPE);
  CHECK(status([](ql_engine_job &j) { j.columns = 16; }) == QL_ENGINE_BAD_SHAPE);
  CHECK(status([](ql_engine_job &j) { j.columns = 1 << 20; }) == QL_ENGINE_BAD_SHAPE);
  CHECK(status([](ql_engine_job &j) { j.result_stride = 8; }) == QL_ENGINE_BAD_SHAPE);
  CHECK(status([](ql_engine_job &j) { j.inputs += 4; }) == QL_ENGINE_MISALIGNED);
  CHECK(status([](ql_engine_job &j) { j.results = (1ull << 40) - 8; }) == QL_ENGINE_BAD_ADDRESS);
  CHECK(status([](ql_engine_job &j) { j.weights = 1ull << 40; }) == QL_ENGINE_BAD_ADDRESS);
  CHECK(ql_engine_has_format(engine, QL_ENGINE_FORMAT_Q4_K) && !ql_engine_has_format(engine, 8));
  CHECK(ql_engine_input_bytes(QL_ENGINE_FORMAT_Q4_0, 64) == 72);
  CHECK(ql_engine_input_bytes(QL_ENGINE_FORMAT_F16, 5) == 16);
  ql_engine absent = *engine;
  absent.read32 = [](void *, uint32_t) { return 0xFFFFFFFFu; };
  CHECK(ql_engine_init(&absent) == QL_ENGINE_WRONG_DEVICE);
  ql_engine cached = *engine;
  cached.coherent = 0, cached.flush = [](void *, uint64_t, uint64_t) {};
  CHECK(ql_engine_init(&cached) == QL_ENGINE_NOT_COHERENT);
  CHECK(ql_engine_matmul(&cached, &job, nullptr) == QL_ENGINE_NOT_COHERENT);
  CHECK(ql_engine_submit(&cached, &job) == QL_ENGINE_NOT_COHERENT);
}

void queue_holds_one_job() {
  check_next_job_runs();
  uint64_t one_job = bench->memory.words_read;
  start();
  start();
  CHECK(events() == 0);
  CHECK(ql_engine_submit(engine, &job) == QL_ENGINE_QUEUE_FULL);
  start();
  CHECK(events() == QL_ENGINE_EVENTS_QUEUE_OVERFLOW);
  bench->write(QL_ENGINE_REG_ROWS, 0);  // The queued job has its own copy.
  CHECK(ql_engine_wait(engine, nullptr) == QL_ENGINE_QUEUE_FULL);
  CHECK(bench->memory.words_read == 3 * one_job && bench->bytes == expected);
  check_next_job_runs();
}

void a_failed_job_spares_the_queued_one() {
  ql_engine_job failing = job;
  bench->memory.faulty = failing.weights = bench->base;
  CHECK(ql_engine_submit(engine, &failing) == QL_ENGINE_OK);
  CHECK(ql_engine_submit(engine, &job) == QL_ENGINE_OK);
  while (bench->read(QL_ENGINE_REG_STATUS)) bench->idle(1);
  CHECK(events() == (QL_ENGINE_EVENTS_READ_ERROR | QL_ENGINE_EVENTS_DONE));
  CHECK(bench->bytes == expected);
}

void a_handler_lowers_the_interrupt_and_keeps_the_fault() {
  ql_engine_enable_interrupt(engine, 0xFF);
  for (ql_engine_status status : {QL_ENGINE_OK, QL_ENGINE_READ_ERROR}) {
    if (status) bench->memory.faulty = job.weights;
    uint64_t earlier = bench->interrupted_at;
    CHECK(ql_engine_submit(engine, &job) == QL_ENGINE_OK);
    bench->idle(3000);
    CHECK(bench->interrupted_at > earlier && bench->irq());
    ql_engine_acknowledge_interrupt(engine);
    bench->idle(2);
    CHECK(!bench->irq() && ql_engine_wait(engine, nullptr) == status);
  }
}

void slow_memory_times_out() {
  ql_engine impatient = *engine;
  impatient.timeout_polls = 20, impatient.pause = nullptr;
  bench->memory.latency = 3000;
  CHECK(ql_engine_matmul(&impatient, &job, nullptr) == QL_ENGINE_TIMEOUT);
  bench->memory.latency = 5;
  CHECK(ql_engine_abort(engine) == QL_ENGINE_OK);
  check_left_clean();
  check_next_job_runs();
}

// The CPU sees `cached`, and memory only what the hooks move between the two.
void cache_hooks_cover_the_buffers() {
  static std::vector<uint8_t> cached = before;
  std::fill(bench->bytes.begin(), bench->bytes.end(), 0x7F);
  engine->coherent = 0;
  engine->flush = [](void *, uint64_t address, uint64_t bytes) {
    address -= bench->base;
    memcpy(&bench->bytes[address], &cached[address], bytes);
  };
  engine->invalidate = [](void *, uint64_t address, uint64_t bytes) {
    address -= bench->base;
    memcpy(&cached[address], &bench->bytes[address], bytes);
  };
  CHECK(ql_engine_matmul(engine, &job, nullptr) == QL_ENGINE_OK);
  CHECK(cached == expected);
}

void quantize() {
  size_t count = job.columns;
  std::vector<uint8_t> floats(4 * count), blocks(count / 32 * 34), statuses;
  transfer_file("floats.bin", floats, false);
  const float *values = reinterpret_cast<float *>(floats.data());
  for (size_t n = 0; n < count / 32; n++)
    statuses.push_back(ql_engine_quantize_q8_0(values + 32 * n, &blocks[34 * n], 32));
  CHECK(ql_engine_quantize_q8_0(values, nullptr, 33) == QL_ENGINE_BAD_SHAPE);
  transfer_file("blocks.bin", blocks, true);
  transfer_file("statuses.bin", statuses, true);
}

// The manual's steps, on floats.bin: the tensor's scale, and then one vector.
void multiply_floats() {
  std::vector<uint8_t> floats(4 * (1 + job.columns));
  transfer_file("floats.bin", floats, false);
  const float *scale = reinterpret_cast<float *>(floats.data());
  auto at = [](uint64_t address) { return &bench->bytes[address - bench->base]; };
  int exponent;
  ql_engine_status status = ql_engine_encode(&job, scale + 1, at(job.inputs), &exponent);
  if (!status)
    status = ql_engine_finish(&job, ql_engine_matmul(engine, &job, nullptr),
                              reinterpret_cast<float *>(at(job.results)), exponent, *scale);
  std::vector<uint8_t> results(at(job.results), at(job.results) + 4 * job.rows);
  transfer_file("results.bin", results, true);
  printf("%s\n", ql_engine_status_text(status));
}

void sleep_until_each_interrupt() {
  engine->pause = EngineBench::sleep;
  ql_engine_enable_interrupt(engine, QL_ENGINE_EVENTS_DONE);
  CHECK(ql_engine_matmul(engine, &job, nullptr) == QL_ENGINE_OK);
  CHECK(bench->bytes == expected && bench->interrupted_at);
  ql_engine_counters counters = ql_engine_read_counters(engine);
  printf("%u %u %u\n", counters.working, counters.read_wait, counters.write_wait);
}

#define SCENARIO(name) {#name, name}
const std::map<std::string, void (*)()> scenarios = {
    SCENARIO(check_next_job_runs),       SCENARIO(abort_at_every_cycle),
    SCENARIO(bus_error_at_every_word),   SCENARIO(hardware_refuses_bad_jobs),
    SCENARIO(driver_refuses_bad_jobs),   SCENARIO(queue_holds_one_job),
    SCENARIO(slow_memory_times_out),     SCENARIO(a_failed_job_spares_the_queued_one),
    SCENARIO(cache_hooks_cover_the_buffers), SCENARIO(quantize),
    SCENARIO(multiply_floats),           SCENARIO(sleep_until_each_interrupt),
    SCENARIO(a_handler_lowers_the_interrupt_and_keeps_the_fault),
};

ql_engine_job read_job() {
  std::vector<uint8_t> bytes(9 * sizeof(uint64_t));
  transfer_file("job.bin", bytes, false);
  const uint64_t *field = reinterpret_cast<uint64_t *>(bytes.data());
  ql_engine_job job;
  job.format = *field++, job.rows = *field++, job.columns = *field++, job.vectors = *field++;
  job.weights = *field++, job.inputs = *field++, job.results = *field++;
  job.input_stride = *field++, job.result_stride = *field++;
  return job;
}

void run(Dut &dut, char **arguments) {
  auto scenario = scenarios.at(arguments[0]);
  EngineBench own(dut, atof(arguments[1]), atoll(arguments[2]), atoll(arguments[3]));
  bench = &own, engine = &own.driver;
  own.memory.latency = 5;
  before = expected = own.bytes;
  transfer_file("before.bin", before, false);
  transfer_file("expected.bin", expected, false);
  own.bytes = before;
  job = read_job();
  CHECK(ql_engine_init(engine) == QL_ENGINE_OK);
  scenario();
  printf("finished\n");
}

}  // namespace

int main(int argc, char **argv) {
  return simulate(argc, argv, [&](Dut &dut) { run(dut, argv + 1); });
}
