/* A trace handler in plain C, written against abi.h alone. It counts spans. */
#include <looptap/abi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const looptap_host* host;
  const char* prefix;
  long long spans;
} Counter;

static int create(const looptap_host* host, void** instance) {
  Counter* counter = calloc(1, sizeof(Counter));
  if (counter == NULL) {
    host->set_error(host, NULL, "out of memory");
    return 1;
  }
  counter->host = host;
  counter->prefix = host->option(host, "prefix")->text;
  *instance = counter;
  return 0;
}

static int on_records(void* instance, const looptap_records* records) {
  Counter* counter = instance;
  const size_t length = strlen(counter->prefix);
  for (size_t i = 0; i < records->count; ++i) {
    const looptap_record* record = looptap_record_at(records, i);
    if (record->kind == LOOPTAP_SPAN_RECORD &&
        strncmp(record->name, counter->prefix, length) == 0) {
      ++counter->spans;
    }
  }
  return 0;
}

static int report(void* instance) {
  const Counter* counter = instance;
  char message[64];
  snprintf(message, sizeof(message), "counted %lld spans", counter->spans);
  counter->host->log(counter->host, LOOPTAP_LOG_INFO, message);
  return 0;
}

const looptap_descriptor* looptap_plugin(void) {
  static const looptap_option prefix = {
      .size = sizeof(looptap_option),
      .type = LOOPTAP_TEXT,
      .name = "prefix",
      .help = "Count only the spans whose names start with this.",
      .default_yaml = "''",
  };
  static const looptap_option* const options[] = {&prefix, NULL};
  static const looptap_descriptor descriptor = {
      .size = sizeof(looptap_descriptor),
      .abi_version = LOOPTAP_ABI_VERSION,
      .kind = LOOPTAP_TRACE_HANDLER,
      .name = "span_count",
      .summary = "Counts the recorded spans.",
      .options = options,
      .create = create,
      .close = report,
      .destroy = free,
      .on_records = on_records,
  };
  return &descriptor;
}
