/* Quantizes two vectors and multiplies them, through the driver's plain loads and stores. */
#include "ql_engine.h"

typedef struct {
  uint32_t format, rows, columns, vectors, weights, inputs, results, input_stride, result_stride;
  const float *floats;
} request;

#define REQUEST ((const request *)0x8000)
#define EXIT ((volatile uint32_t *)0x20000000)

__asm__(".section .text.start, \"ax\"\n.globl _start\n_start: li sp, 0x8000\n j run\n.text");

__attribute__((used)) void run(void) {
  const request *r = REQUEST;
  static const ql_engine engine = {
      .base = (void *)0x40000000, .timeout_polls = 10000, .coherent = 1};
  ql_engine_job job = {r->format, r->rows,    r->columns,      r->vectors,      r->weights,
                       r->inputs, r->results, r->input_stride, r->result_stride};
  ql_engine_status status = ql_engine_init(&engine);
  for (uint32_t v = 0; v < r->vectors && !status; v++)
    status = ql_engine_quantize_q8_0(r->floats + v * r->columns,
                                     (void *)(r->inputs + v * r->input_stride), r->columns);
  *EXIT = status ? status : ql_engine_matmul(&engine, &job, NULL);
  for (;;) {
  }
}
