// The C driver against the RTL. test_driver.py writes the files and names the scenario.
//
// Arguments: scenario stall. All that 18 address bits reach can be read, and only the work
// area written. logits.bin holds the golden model's for the tokens 1 to 5.
#include <cstring>
#include <map>
#include <random>

#include "bus_bench.hpp"
#include "ql_npu.h"
#include "ql_program.h"

#define CHECK(condition) \
  if (!(condition)) throw Fault("line " + std::to_string(__LINE__) + ": " #condition + context)

namespace {

// None of them starts on a burst's boundary.
constexpr uint64_t kModel = 0x1008, kProgram = 0x10FF8, kWork = 0x20018;
constexpr uint64_t kSpace = 1 << 18, kNoFault = ~uint64_t{0};

constexpr uint32_t kText[] = {1, 2, 3, 4, 5};

BusBench *bench;
ql_npu npu = {};
ql_npu_memory memory;
ql_npu_model model;
std::vector<uint8_t> bytes(kSpace), logits(5 * 4 * QL_PROGRAM_VOCABULARY);
std::mt19937 generator(1);
std::string context;

void check_quiet() {
  CHECK(!bench->memory.has_open_bursts());
  bench->idle(40);
  CHECK(!bench->memory.has_open_bursts());
  CHECK(bench->read(QL_NPU_REG_EVENTS) == 0);
}

bool holds_logits(uint32_t position, uint32_t row) {
  const uint8_t *expected = &logits[(position + row) * model.logits.bytes];
  return !std::memcmp(ql_npu_pass_logits(&npu, &model, row), expected, model.logits.bytes);
}

uint32_t argmax(const float *row) { return std::max_element(row, row + model.vocabulary) - row; }

void check_token(uint32_t position) {
  uint32_t next = ~0u;
  std::memset(&bytes[model.logits.address], 0xFF, model.logits.bytes);
  CHECK(ql_npu_run(&npu, kText[position], position, &next) == QL_NPU_OK);
  CHECK(holds_logits(position, 0) && next == argmax(ql_npu_logits(&npu, &model)));
}

// The pass that faults meet: as many tokens as there are vectors, after the first.
ql_npu_status start_pass() {
  return ql_npu_start_pass(&npu, &model, kText + 1, model.vectors, 1, 1);
}

void check_pass() {
  uint32_t next[QL_NPU_VECTORS];
  for (uint32_t row = 0; row < model.vectors; row++)
    std::memset(&bytes[model.logits.address + row * model.logits_stride], 0xFF, model.logits.bytes);
  CHECK(ql_npu_run_pass(&npu, &model, kText + 1, model.vectors, 1, next) == QL_NPU_OK);
  for (uint32_t row = 0; row < model.vectors; row++)
    CHECK(holds_logits(1, row) && next[row] == argmax(ql_npu_pass_logits(&npu, &model, row)));
}

void reads_prompts() {
  CHECK(model.vectors == QL_NPU_VECTORS);
  for (uint32_t count = 1; count <= model.context; count++) {
    for (uint32_t known = 0; known < count; known += 3) {
      context = " of " + std::to_string(count) + " after " + std::to_string(known);
      uint32_t next = ~0u, row = (count - known - 1) % model.vectors;
      std::memset(&bytes[kWork], 0xFF, model.work_bytes);
      CHECK(ql_npu_load(&npu, &memory, &model) == QL_NPU_OK);
      CHECK(!known || ql_npu_read_prompt(&npu, &model, kText, known, 0, nullptr) == QL_NPU_OK);
      CHECK(ql_npu_read_prompt(&npu, &model, kText + known, count - known, known, &next) == QL_NPU_OK);
      CHECK(holds_logits(count - 1 - row, row));
      CHECK(next == argmax(ql_npu_pass_logits(&npu, &model, row)));
    }
  }
  CHECK(ql_npu_read_prompt(&npu, &model, kText, 0, 0, nullptr) == QL_NPU_BAD_INPUT);
  CHECK(ql_npu_read_prompt(&npu, &model, kText, 5, 1, nullptr) == QL_NPU_BAD_INPUT);
}

void runs_tokens() {
  CHECK(ql_npu_run(&npu, 1, 0, nullptr) == QL_NPU_OK);
  uint32_t prompt_words = ql_npu_read_counters(&npu).words_read;
  ql_npu_enable_interrupt(&npu, 1);
  CHECK(ql_npu_start(&npu, 2, 1, 1) == QL_NPU_OK);
  CHECK(ql_npu_start(&npu, 3, 1, 1) == QL_NPU_BUSY);
  CHECK(ql_npu_load(&npu, &memory, &model) == QL_NPU_BUSY);
  while (!bench->irq()) bench->idle(1);
  CHECK(prompt_words < ql_npu_read_counters(&npu).words_read);
  CHECK(ql_npu_wait(&npu, nullptr) == QL_NPU_OK);
  CHECK(!bench->irq());
  CHECK(ql_npu_wait(&npu, nullptr) == QL_NPU_NOT_STARTED);
  check_token(1);

  CHECK(ql_npu_start(&npu, 2, 1, 1) == QL_NPU_OK);
  bench->write(QL_NPU_REG_COMMAND, QL_NPU_COMMAND_START);
  CHECK(bench->read(QL_NPU_REG_EVENTS) == QL_NPU_EVENTS_START_IGNORED);
  CHECK(ql_npu_wait(&npu, nullptr) == QL_NPU_OK);
}

void counts_every_cycle() {
  check_token(0);
  ql_npu_enable_interrupt(&npu, 1);
  for (unsigned latency : {1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 1000}) {
    context = " with a latency of " + std::to_string(latency);
    bench->memory.latency = latency;
    uint64_t words = bench->memory.words_read;
    CHECK(ql_npu_start(&npu, 1, latency % 2, 1) == QL_NPU_OK);
    uint64_t started = bench->written_at;
    while (!bench->irq()) bench->idle(1);
    ql_npu_counters counted = ql_npu_read_counters(&npu);
    uint64_t cycles = uint64_t{counted.matrix} + counted.attention + counted.read_wait + counted.vector;
    CHECK(bench->interrupted_at - started - cycles < 12);
    CHECK(counted.words_read == bench->memory.words_read - words);
    CHECK(ql_npu_wait(&npu, nullptr) == QL_NPU_OK);
  }
}

void registers_keep_what_is_written() {
  uint32_t address_mask = ~0u >> (32 - (bench->read(QL_NPU_REG_SHAPE) >> 24));
  const std::map<uint32_t, uint32_t> masks = {
      {QL_NPU_REG_IRQ_ENABLE, 0x1FF},       {QL_NPU_REG_TOKEN, ~0u},
      {QL_NPU_REG_POSITION, ~0u},           {QL_NPU_REG_WORK_BYTES, ~0u},
      {QL_NPU_REG_CYCLE_LIMIT, ~0u},        {QL_NPU_REG_MODEL_LOW, address_mask},
      {QL_NPU_REG_WORK_LOW, address_mask},  {QL_NPU_REG_PROGRAM_LOW, address_mask},
  };
  for (unsigned round = 0; round < 40; round++) {
    std::map<uint32_t, uint32_t> written;
    for (auto [offset, mask] : masks) bench->write(offset, written[offset] = generator());
    bench->idle(round % 3);  // A bit that flips in every cycle is right after an even number.
    for (auto [offset, mask] : masks) CHECK(bench->read(offset) == (written[offset] & mask));
  }
}

// A prime step, so that over the token's loops the aborts meet every phase.
void abort_at_any_cycle(unsigned step) {
  check_token(0);
  for (unsigned wait = 0, round = 0;; wait += wait < 300 ? 1 : step, round++) {
    context = " after " + std::to_string(wait) + " cycles";
    CHECK(start_pass() == QL_NPU_OK);
    bench->idle(wait);
    bench->write(QL_NPU_REG_COMMAND, QL_NPU_COMMAND_ABORT);
    while (bench->read(QL_NPU_REG_STATUS)) {}
    bool was_done = bench->read(QL_NPU_REG_EVENTS) & QL_NPU_EVENTS_DONE;
    CHECK(ql_npu_wait(&npu, nullptr) == QL_NPU_ABORTED);
    check_quiet();
    if (was_done || round % 16 == 0) check_pass();
    if (was_done) return;
  }
}

void reset_at_any_cycle() {
  check_token(0);
  for (unsigned wait = 20; wait < 8000; wait += 397) {
    context = " after " + std::to_string(wait) + " cycles";
    CHECK(start_pass() == QL_NPU_OK);
    bench->reset_at = bench->now + wait;
    try {
      bench->idle(wait + 1);
    } catch (WasReset) {
    }
    check_quiet();
    CHECK(start_pass() == QL_NPU_BAD_PROGRAM);
    CHECK(ql_npu_load(&npu, &memory, &model) == QL_NPU_OK);
    check_pass();
  }
}

void bus_errors() {
  check_token(0);
  for (const ql_npu_region &region : {memory.file, memory.program, memory.work}) {
    unsigned failures = 0;
    for (uint64_t at = 0; at < region.bytes; at += at < 256 ? 40 : region.bytes / 64) {
      context = " at " + std::to_string(region.address + at);
      bench->memory.faulty = region.address + at;
      CHECK(start_pass() == QL_NPU_OK);
      ql_npu_status status = ql_npu_wait_pass(&npu, model.vectors, nullptr);
      bench->memory.faulty = kNoFault;
      CHECK(status == QL_NPU_OK || status == QL_NPU_READ_ERROR ||
            (status == QL_NPU_WRITE_ERROR && region.address == kWork));
      // A word that no error came of was not needed.
      for (uint32_t row = 0; row < model.vectors; row++)
        CHECK(status != QL_NPU_OK || holds_logits(1, row));
      failures += status != QL_NPU_OK;
      check_quiet();
      if (status != QL_NPU_OK && failures % 4 == 0) check_pass();
    }
    CHECK(failures >= 8);
  }
}

// Behind the driver's back. The bench fails at any write outside, and the driver at a hang.
void damaged_programs(unsigned rounds) {
  uint8_t *program = &bytes[kProgram];
  std::map<ql_npu_status, unsigned> endings;
  bench->write(QL_NPU_REG_CYCLE_LIMIT, 120);
  npu.timeout_polls = 100000;
  for (unsigned round = 0; round < rounds; round++) {
    context = " in round " + std::to_string(round);
    for (unsigned flips = 1u << round % 9; flips--;)
      program[generator() % QL_PROGRAM_BYTES] ^= 1 << generator() % 8;
    if (round % 50 == 49) std::generate_n(program + 128, QL_PROGRAM_BYTES - 128, std::ref(generator));
    uint32_t next[QL_NPU_VECTORS];
    endings[ql_npu_run_pass(&npu, &model, kText, model.vectors, 0, next)]++;
    CHECK(!endings.count(QL_NPU_TIMEOUT));
    check_quiet();
    std::memcpy(program, ql_program, QL_PROGRAM_BYTES);
  }
  CHECK(endings[QL_NPU_BAD_PROGRAM] > rounds / 4 && endings[QL_NPU_NOT_FINITE] && endings[QL_NPU_OK]);
  check_token(0);
}

void hardware_refuses() {
  uint32_t next;
  for (uint32_t token : {model.vocabulary, 1u << 20, ~0u})
    CHECK(ql_npu_run(&npu, token, 0, &next) == QL_NPU_BAD_INPUT);
  for (uint32_t position : {model.context, ~0u})
    CHECK(ql_npu_run(&npu, 1, position, &next) == QL_NPU_BAD_INPUT);
  uint32_t last = model.vectors - 1, tokens[] = {1, 1, 1, 1};
  uint32_t too_late = model.context - last;
  CHECK(ql_npu_run_pass(&npu, &model, tokens, last + 1, too_late, nullptr) == QL_NPU_BAD_INPUT);
  tokens[last] = model.vocabulary;
  CHECK(ql_npu_run_pass(&npu, &model, tokens, last + 1, 0, nullptr) == QL_NPU_BAD_INPUT);
  for (uint32_t offset : {QL_NPU_REG_MODEL_LOW, QL_NPU_REG_PROGRAM_LOW, QL_NPU_REG_WORK_LOW}) {
    bench->write(offset, bench->read(offset) + 4);
    CHECK(ql_npu_run(&npu, 1, 0, &next) == QL_NPU_MISALIGNED);
    bench->write(offset, bench->read(offset) - 4);
  }
  for (uint32_t size : {1u, 3u, 100u, model.work_bytes / 2}) {
    std::vector<uint8_t> before = bytes;
    bench->write(QL_NPU_REG_WORK_BYTES, size);
    CHECK(ql_npu_run(&npu, 1, 0, &next) == QL_NPU_BAD_PROGRAM);
    CHECK(std::equal(bytes.begin() + kWork + size, bytes.end(), before.begin() + kWork + size));
  }
  CHECK(ql_npu_load(&npu, &memory, &model) == QL_NPU_OK);
  bench->write(QL_NPU_REG_CYCLE_LIMIT, 3);
  CHECK(ql_npu_run(&npu, 1, 0, &next) == QL_NPU_BAD_PROGRAM);
  // A slow memory uses up none of the limit.
  CHECK(ql_npu_load(&npu, &memory, &model) == QL_NPU_OK);
  bench->write(QL_NPU_REG_CYCLE_LIMIT, 60);
  bench->memory.latency = 1000;
  check_token(0);
}

// Only for a model with a recurrent state.
void keeps_to_its_state() {
  auto refuses = [](uint32_t position) {
    return ql_npu_run(&npu, kText[position], position, nullptr) == QL_NPU_BAD_INPUT;
  };
  CHECK(model.rewind == model.vectors && refuses(1));
  for (uint32_t position = 0; position < 3; position++) check_token(position);
  CHECK(refuses(4));
  check_token(3);
  check_token(4);
  CHECK(refuses(4 - model.rewind));
  check_token(5 - model.rewind);
  check_token(0);
  CHECK(ql_npu_load(&npu, &memory, &model) == QL_NPU_OK && refuses(1));
  check_token(0);
  check_pass();
}

void driver_refuses() {
  auto loaded = [](auto change) {
    ql_npu_memory changed = memory;
    change(changed);
    return ql_npu_load(&npu, &changed, &model);
  };
  auto flipped = [](uint64_t at) {
    bytes[at] ^= 1;
    ql_npu_status status = ql_npu_load(&npu, &memory, &model);
    bytes[at] ^= 1;
    return status;
  };
  for (uint32_t count : {0u, QL_NPU_VECTORS + 1})
    CHECK(ql_npu_run_pass(&npu, &model, kText, count, 0, nullptr) == QL_NPU_BAD_INPUT);
  CHECK(flipped(kProgram + 5) == QL_NPU_WRONG_VERSION);
  for (uint64_t at : {0u, 8u, 10u, 12u, 32u, 200u, QL_PROGRAM_BYTES - 1})
    CHECK(flipped(kProgram + at) == QL_NPU_BAD_PROGRAM);
  CHECK(flipped(kModel + 100) == QL_NPU_WRONG_MODEL);
  CHECK(loaded([](auto &m) { m.file.bytes--; }) == QL_NPU_WRONG_MODEL);
  CHECK(loaded([](auto &m) { m.program.bytes--; }) == QL_NPU_BAD_PROGRAM);
  CHECK(loaded([](auto &m) { m.work.bytes--; }) == QL_NPU_WORK_TOO_SMALL);
  CHECK(model.work_bytes == QL_PROGRAM_WORK_BYTES);
  CHECK(loaded([](auto &m) { m.work.address += 4; }) == QL_NPU_MISALIGNED);
  CHECK(loaded([](auto &m) { m.work.address = kSpace - 8; }) == QL_NPU_BAD_ADDRESS);
  CHECK(loaded([](auto &m) { m.work.address = kProgram + 8; }) == QL_NPU_BAD_ADDRESS);
  CHECK(loaded([](auto &m) { m.work.address = 0; }) == QL_NPU_BAD_ADDRESS);
  npu.coherent = 0;
  CHECK(ql_npu_load(&npu, &memory, &model) == QL_NPU_NOT_COHERENT);
  npu.coherent = 1;

  static uint32_t hidden;
  npu.read32 = [](void *, uint32_t offset) { return offset == hidden ? 0 : bench->read(offset); };
  for (uint32_t offset : {QL_NPU_REG_FORMATS0, QL_NPU_REG_BUFFER_BYTES}) {
    hidden = offset;
    CHECK(ql_npu_load(&npu, &memory, &model) == QL_NPU_WRONG_HARDWARE);
  }
  hidden = QL_NPU_REG_PROGRAM_VERSION;  // as in the first npus
  CHECK(ql_npu_load(&npu, &memory, &model) == (model.vectors > 1 ? QL_NPU_WRONG_VERSION : QL_NPU_OK));
  hidden = QL_NPU_REG_IDENTITY;
  CHECK(ql_npu_init(&npu) == QL_NPU_WRONG_DEVICE);
  npu.timeout_polls = 300;
  CHECK(ql_npu_run(&npu, 1, 0, nullptr) == QL_NPU_TIMEOUT);
  check_quiet();
}

const std::map<std::string, void (*)()> scenarios = {
    {"runs_tokens", runs_tokens},
    {"reads_prompts", reads_prompts},
    {"counts_every_cycle", counts_every_cycle},
    {"registers_keep_what_is_written", registers_keep_what_is_written},
    {"abort_at_any_cycle", [] { abort_at_any_cycle(53); }},
    {"abort_at_every_cycle", [] { abort_at_any_cycle(1); }},
    {"reset_at_any_cycle", reset_at_any_cycle},
    {"bus_errors", bus_errors},
    {"damaged_programs", [] { damaged_programs(150); }},
    {"many_damaged_programs", [] { damaged_programs(3000); }},
    {"hardware_refuses", hardware_refuses},
    {"driver_refuses", driver_refuses},
    {"keeps_to_its_state", keeps_to_its_state},
};

void run(Dut &dut, char **arguments) {
  BusBench own(dut, atof(arguments[1]), 1);
  bench = &own;
  own.memory.latency = 5;
  std::generate(bytes.begin(), bytes.end(), std::ref(generator));
  std::vector<uint8_t> file(QL_PROGRAM_MODEL_BYTES);
  transfer_file("model.gguf", file, false);
  transfer_file("logits.bin", logits, false);
  std::copy(file.begin(), file.end(), &bytes[kModel]);
  std::memcpy(&bytes[kProgram], ql_program, QL_PROGRAM_BYTES);
  uint64_t end = kWork + QL_PROGRAM_WORK_BYTES;
  own.memory.space.regions = {{0, {&bytes[0], kWork, false}},
                              {kWork, {&bytes[kWork], QL_PROGRAM_WORK_BYTES}},
                              {end, {&bytes[end], kSpace - end, false}}};
  memory = {{&bytes[kModel], kModel, QL_PROGRAM_MODEL_BYTES},
            {&bytes[kProgram], kProgram, QL_PROGRAM_BYTES},
            {&bytes[kWork], kWork, QL_PROGRAM_WORK_BYTES}};
  npu.coherent = 1;
  npu.timeout_polls = 1000000;
  npu.read32 = [](void *, uint32_t offset) { return bench->read(offset); };
  npu.write32 = [](void *, uint32_t offset, uint32_t value) { bench->write(offset, value); };
  CHECK(ql_npu_init(&npu) == QL_NPU_OK);
  CHECK(ql_npu_load(&npu, &memory, &model) == QL_NPU_OK);
  scenarios.at(arguments[0])();
  printf("finished\n");
}

}  // namespace

int main(int argc, char **argv) {
  return simulate(argc, argv, [&](Dut &dut) { run(dut, argv + 1); });
}
