/* Jobs. */
#define INPUT_BLOCK 32u
#define INPUT_BLOCK_BYTES 34u
#define RESULT_BYTES 4u
/* The most rows of a job whose results end on a bus word, so that the next job's are aligned. */
#define TILE_ROWS (QL_ENGINE_MAX_ROWS & ~(QL_ENGINE_BUS_BYTES / RESULT_BYTES - 1u))

typedef struct {
  uint32_t code;
  uint16_t weights, bytes;
} block_size;

#define BLOCK_SIZE(code, weights, bytes) {code, weights, bytes},
static const block_size block_sizes[] = {QL_ENGINE_EACH_FORMAT(BLOCK_SIZE)};

static const block_size *block_of(uint32_t format) {
  for (size_t i = 0; i < sizeof block_sizes / sizeof *block_sizes; i++)
    if (block_sizes[i].code == format) return &block_sizes[i];
  return NULL;
}

static int is_float(const block_size *block) { return block->weights == 1; }

static uint32_t row_bytes(const ql_engine_job *job) {
  const block_size *block = block_of(job->format);
  return job->columns / block->weights * block->bytes;
}

static uint32_t vector_bytes(const block_size *block, uint32_t columns) {
  return is_float(block) ? columns * block->bytes : columns / INPUT_BLOCK * INPUT_BLOCK_BYTES;
}

static ql_engine_status status_of(uint32_t events) {
  if (events & QL_ENGINE_EVENTS_READ_ERROR) return QL_ENGINE_READ_ERROR;
  if (events & QL_ENGINE_EVENTS_WRITE_ERROR) return QL_ENGINE_WRITE_ERROR;
  if (events & QL_ENGINE_EVENTS_BAD_FORMAT) return QL_ENGINE_BAD_FORMAT;
  if (events & QL_ENGINE_EVENTS_BAD_SHAPE) return QL_ENGINE_BAD_SHAPE;
  if (events & QL_ENGINE_EVENTS_MISALIGNED) return QL_ENGINE_MISALIGNED;
  if (events & QL_ENGINE_EVENTS_QUEUE_OVERFLOW) return QL_ENGINE_QUEUE_FULL;
  if (events & QL_ENGINE_EVENTS_ABORTED) return QL_ENGINE_ABORTED;
  return QL_ENGINE_OK;
}

static uint64_t weight_span(const ql_engine_job *job) {
  return (uint64_t)job->rows * row_bytes(job);
}

static uint64_t input_span(const ql_engine_job *job) {
  return (uint64_t)(job->vectors - 1) * job->input_stride +
         vector_bytes(block_of(job->format), job->columns);
}

static uint64_t result_span(const ql_engine_job *job) {
  return (uint64_t)(job->vectors - 1) * job->result_stride + (uint64_t)job->rows * RESULT_BYTES;
}

/* The engine checks jobs too, but cannot know of addresses that wrap or results that overlap. */
static ql_engine_status check(const ql_engine *engine, const ql_engine_job *job) {
  const block_size *block = block_of(job->format);
  if (!keeps_coherent(engine)) return QL_ENGINE_NOT_COHERENT;
  if (!block) return QL_ENGINE_BAD_FORMAT;
  if (!job->rows || !job->columns || !job->vectors || job->columns % block->weights ||
      job->columns > QL_ENGINE_BUFFER_BYTES / (is_float(block) ? block->bytes : 1u) ||
      (!is_float(block) && job->columns % INPUT_BLOCK) ||
      (job->vectors > 1 && job->result_stride / RESULT_BYTES < job->rows))
    return QL_ENGINE_BAD_SHAPE;
  uint32_t strides = job->vectors > 1 ? job->input_stride | job->result_stride : 0;
  if ((job->inputs | job->results | strides) % QL_ENGINE_BUS_BYTES) return QL_ENGINE_MISALIGNED;
  if (!reachable(job->weights, weight_span(job)) || !reachable(job->inputs, input_span(job)) ||
      !reachable(job->results, result_span(job)))
    return QL_ENGINE_BAD_ADDRESS;
  return QL_ENGINE_OK;
}

static void flush_buffers(const ql_engine *engine, const ql_engine_job *job) {
  QL_ENGINE_FENCE();
  if (!engine->flush) return;
  engine->flush(engine->base, job->weights, weight_span(job));
  engine->flush(engine->base, job->inputs, input_span(job));
  /* Or a dirty line could later be written back over the results. */
  engine->flush(engine->base, job->results, result_span(job));
  QL_ENGINE_FENCE();
}

/* Describes the part of `job` from this row and vector on that fits the engine. */
static void describe(const ql_engine *engine, const ql_engine_job *job, uint32_t row,
                     uint32_t rows, uint32_t vector, uint32_t vectors) {
  set(engine, REG(FORMAT), job->format);
  set(engine, REG(ROWS), rows);
  set(engine, REG(COLUMNS), job->columns);
  set(engine, REG(VECTORS), vectors);
  set_address(engine, REG(WEIGHTS_LOW), job->weights + (uint64_t)row * row_bytes(job));
  set_address(engine, REG(INPUTS_LOW), job->inputs + (uint64_t)vector * job->input_stride);
  set_address(engine, REG(RESULTS_LOW),
              job->results + (uint64_t)vector * job->result_stride + (uint64_t)row * RESULT_BYTES);
  set(engine, REG(INPUT_STRIDE), job->input_stride);
  set(engine, REG(RESULT_STRIDE), job->result_stride);
}

static uint32_t at_most(uint32_t value, uint32_t limit) { return value < limit ? value : limit; }

static ql_engine_status queue_all(const ql_engine *engine, const ql_engine_job *job) {
  for (uint32_t vector = 0, vectors; vector < job->vectors; vector += vectors) {
    vectors = at_most(job->vectors - vector, QL_ENGINE_VECTORS);
    for (uint32_t row = 0, rows; row < job->rows; row += rows) {
      rows = job->rows - row <= QL_ENGINE_MAX_ROWS ? job->rows - row : TILE_ROWS;
      describe(engine, job, row, rows, vector, vectors);
      ql_engine_status status = wait_until_clear(engine, QL_ENGINE_STATUS_QUEUE_FULL);
      if (!status) status = status_of(get(engine, REG(EVENTS)));
      if (status) return status;
      set(engine, REG(COMMAND), QL_ENGINE_COMMAND_START);
    }
  }
  return QL_ENGINE_OK;
}

ql_engine_status ql_engine_init(const ql_engine *engine) {
  if (!keeps_coherent(engine)) return QL_ENGINE_NOT_COHERENT;
  if (get(engine, REG(IDENTITY)) != QL_ENGINE_IDENTITY_VALUE ||
      get(engine, REG(VERSION)) < QL_ENGINE_VERSION_VALUE ||
      get(engine, REG(SHAPE)) != QL_ENGINE_SHAPE_VALUE ||
      get(engine, REG(BUFFER_BYTES)) != QL_ENGINE_BUFFER_BYTES_VALUE)
    return QL_ENGINE_WRONG_DEVICE;
  ql_engine_enable_interrupt(engine, 0);
  ql_engine_status status = ql_engine_abort(engine);
  ql_engine_clear_counters(engine);
  return status;
}

int ql_engine_has_format(const ql_engine *engine, uint32_t format) {
  return block_of(format) && get(engine, REG(FORMATS0) + format / 32 * 4) >> format % 32 & 1;
}

ql_engine_status ql_engine_matmul(const ql_engine *engine, const ql_engine_job *job,
                                  uint32_t *flags) {
  if (flags) *flags = 0;
  ql_engine_status status = check(engine, job);
  if (status) return status;
  flush_buffers(engine, job);
  status = queue_all(engine, job);
  if (!status) status = ql_engine_wait(engine, flags);
  if (status) ql_engine_abort(engine);
  if (engine->invalidate) engine->invalidate(engine->base, job->results, result_span(job));
  QL_ENGINE_FENCE();
  return status;
}

ql_engine_status ql_engine_submit(const ql_engine *engine, const ql_engine_job *job) {
  ql_engine_status status = check(engine, job);
  if (status) return status;
  if (job->rows > QL_ENGINE_MAX_ROWS || job->vectors > QL_ENGINE_VECTORS)
    return QL_ENGINE_BAD_SHAPE;
  /* These writes wait for a job that is about to leave the queue, so they come before the test. */
  describe(engine, job, 0, job->rows, 0, job->vectors);
  if (get(engine, REG(STATUS)) & QL_ENGINE_STATUS_QUEUE_FULL) return QL_ENGINE_QUEUE_FULL;
  flush_buffers(engine, job);
  set(engine, REG(COMMAND), QL_ENGINE_COMMAND_START);
  return QL_ENGINE_OK;
}

ql_engine_status ql_engine_wait(const ql_engine *engine, uint32_t *flags) {
  ql_engine_status status = wait_until_clear(engine, QL_ENGINE_STATUS_BUSY);
  if (status) return status;
  uint32_t raised = take(engine, REG(FLAGS));
  if (flags) *flags = raised;
  status = status_of(take(engine, REG(EVENTS)));
  if (status || !raised) return status;
  return raised == QL_ENGINE_FLAG_INEXACT ? QL_ENGINE_INEXACT : QL_ENGINE_OUT_OF_RANGE;
}

ql_engine_status ql_engine_abort(const ql_engine *engine) {
  set(engine, REG(COMMAND), QL_ENGINE_COMMAND_ABORT);
  ql_engine_status status = wait_until_clear(engine, QL_ENGINE_STATUS_BUSY);
  if (status) return status;
  set(engine, REG(EVENTS), ALL_BITS);
  set(engine, REG(FLAGS), ALL_BITS);
  return QL_ENGINE_OK;
}

void ql_engine_enable_interrupt(const ql_engine *engine, uint32_t events) {
  set(engine, REG(IRQ_ENABLE), events);
}

void ql_engine_acknowledge_interrupt(const ql_engine *engine) {
  uint32_t events = get(engine, REG(EVENTS)), faults = events & ~QL_ENGINE_EVENTS_DONE;
  set(engine, REG(EVENTS), events & QL_ENGINE_EVENTS_DONE);
  if (faults) set(engine, REG(IRQ_ENABLE), get(engine, REG(IRQ_ENABLE)) & ~faults);
}

ql_engine_counters ql_engine_read_counters(const ql_engine *engine) {
  ql_engine_counters counters;
  counters.working = get(engine, REG(WORKING));
  counters.read_wait = get(engine, REG(READ_WAIT));
  counters.write_wait = get(engine, REG(WRITE_WAIT));
  return counters;
}

void ql_engine_clear_counters(const ql_engine *engine) {
  set(engine, REG(COMMAND), QL_ENGINE_COMMAND_CLEAR_COUNTERS);
}

uint32_t ql_engine_input_bytes(uint32_t format, uint32_t columns) {
  const block_size *block = block_of(format);
  if (!block) return 0;
  return (vector_bytes(block, columns) + QL_ENGINE_BUS_BYTES - 1) & ~(QL_ENGINE_BUS_BYTES - 1u);
}

const char *ql_engine_status_text(ql_engine_status status) {
  switch (status) {
    case QL_ENGINE_OK: return "ok";
    case QL_ENGINE_WRONG_DEVICE: return "wrong device";
    case QL_ENGINE_TIMEOUT: return "timeout";
    case QL_ENGINE_BAD_FORMAT: return "bad format";
    case QL_ENGINE_BAD_SHAPE: return "bad shape";
    case QL_ENGINE_MISALIGNED: return "misaligned";
    case QL_ENGINE_BAD_ADDRESS: return "bad address";
    case QL_ENGINE_READ_ERROR: return "read error";
    case QL_ENGINE_WRITE_ERROR: return "write error";
    case QL_ENGINE_QUEUE_FULL: return "queue full";
    case QL_ENGINE_ABORTED: return "aborted";
    case QL_ENGINE_BAD_INPUT: return "an input is not finite, or too large or small";
    case QL_ENGINE_NOT_COHERENT: return "neither cache hooks nor `coherent` are set";
    case QL_ENGINE_INEXACT: return "a term was too small for the accumulator";
    case QL_ENGINE_OUT_OF_RANGE: return "a result is not finite, or too small for FP32";
  }
  return "unknown status";
}
