/* Streams an answer, with the progress of long waits, and its speed. */
#include "chat.h"

enum { LONG_WAIT_US = 500000 };

static uint32_t npu_us;
static int is_inside_line;

/* The timer wraps within a minute, so this must be asked more often while it matters. */
static uint32_t microseconds(void) {
  static uint32_t counted, total;
  uint32_t cycles = rom->now() - counted, ms = cycles / rom->cycles_a_ms;
  counted += ms * rom->cycles_a_ms, total += 1000 * ms;
  return total + cycles % rom->cycles_a_ms * 1000 / rom->cycles_a_ms;
}

/* The ROM has the driver, since that is made for one npu. */
ql_npu_status ql_npu_run_pass(const ql_npu *npu, const ql_npu_model *model, const uint32_t *tokens,
                              uint32_t count, uint32_t position, uint32_t *next) {
  (void)npu, (void)model;
  uint32_t start = microseconds();
  ql_npu_status status = rom->run_pass(tokens, count, position, next, take_input);
  npu_us += microseconds() - start;
  return status;
}

void say_decimal(uint32_t units, uint32_t decimals) {
  if (!decimals) return say("%u", units);
  say_decimal(units / 10, decimals - 1);
  say(decimals == 1 ? ".%u" : "%u", units % 10);
}

static void show(void *user, uint8_t byte) {
  (void)user;
  if (byte == '\n') put_byte('\r');
  put_byte(byte);
  is_inside_line = byte != '\n';
}

static void start_note(void) {
  mark(MARK_NOTE);
  if (is_inside_line && !rom->is_for_a_pc) say("\n");
  is_inside_line = 0;
}

/* Says how many turns have gone beyond those that are `noted`, and gives that number. */
static uint32_t note_dropped(uint32_t *noted) {
  uint32_t count = chat.dropped - *noted;
  if (count) start_note(), say(NOTE_DROPPED, count);
  *noted = chat.dropped;
  return count;
}

/* Runs all of a prompt's passes but the last. */
static ql_npu_status read_prompt(int *is_stopped) {
  ql_npu_reply *reply = &chat.reply;
  ql_npu_status status = QL_NPU_OK;
  uint32_t start = microseconds(), first = reply->cached, is_shown = 0;
  while (!status && ql_npu_reply_is_reading(reply) && !(*is_stopped = wants_stop())) {
    if ((is_shown = microseconds() - start > LONG_WAIT_US))
      say("\rReading: %u of %u tokens", reply->cached - first, reply->length - first);
    status = ql_npu_reply_read(reply);
  }
  if (is_shown) say("\r%s\r", "                                  ");
  return status;
}

static int is_cut_short(void) {
  return chat.state == QL_NPU_ANSWERING && chat.answered < chat.most_tokens && wants_stop();
}

static void say_speed(const turn_report *report) {
  say("[%u token%s, the first after ", report->tokens, report->tokens == 1 ? "" : "s");
  say_decimal((report->first_token_us + 5000) / 10000, 2), say(" s");
  if (report->tokens > 1) {
    uint32_t each = report->later_us / (report->tokens - 1) + 1;
    say(", then "), say_decimal((100000000 + each / 2) / each, 2), say(" a second");
  }
  say("]\n");
}

void answer(ql_npu_span message, turn_report *report) {
  ql_npu_reply *reply = &chat.reply;
  uint32_t start = microseconds(), dropped = chat.dropped;
  ql_npu_text_status refusal = ql_npu_chat_ask(&chat, message);
  if (refusal) return say(NOTE_REFUSED, ql_npu_text_status_text(refusal));
  report->tokenizer_us = microseconds() - start;
  report->turns++, report->prompt_tokens = reply->length - reply->cached;
  report->tokens = report->first_token_us = report->later_us = report->later_npu_us = 0;
  for (uint32_t n = 0; n < report->prompt_tokens; n++) report->ids[n] = reply->text[reply->cached + n];
  note_dropped(&dropped);

  ql_npu_printer printer;
  printer.put = show, printer.count = 0;
  ql_npu_status status = QL_NPU_OK;
  int is_stopped = 0;
  /* A stop is heard first, or old turns would make room for a token that never comes. */
  for (uint32_t token; !(is_stopped = is_cut_short()) && ql_npu_chat_goes_on(&chat);) {
    if (note_dropped(&dropped) || !report->tokens) {
      if ((status = read_prompt(&is_stopped)) || is_stopped) break;
      mark(MARK_ANSWER);
    }
    if ((status = ql_npu_chat_next(&chat, &token))) break;
    if (chat.state != QL_NPU_ANSWER_ENDED) ql_npu_print(&printer, ql_npu_spell(chat.text, token));
    report->ids[report->prompt_tokens + report->tokens++] = token;
    if (report->tokens == 1) report->first_token_us = microseconds() - start, npu_us = 0;
    else report->later_us = microseconds() - start - report->first_token_us;
    report->later_npu_us = npu_us;
  }
  ql_npu_print_end(&printer);
  start_note();
  if (status) say("The npu stopped: %s.\n", rom->status_text(status));
  if (is_stopped) say(NOTE_STOPPED);
  if (chat.state == QL_NPU_ANSWER_FILLS_CONTEXT) say(NOTE_FILLS_CONTEXT);
  if (report->tokens) say_speed(report);
}
