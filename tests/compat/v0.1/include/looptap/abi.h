/* The looptap plugin ABI. This header is its specification; plugin.hpp wraps it for C++.
 *
 * A plugin is a shared object, NAME.so or libNAME.so, that exports looptap_plugin(). It links
 * nothing of looptap and calls back through the looptap_host that it is given.
 *
 * Rules that hold everywhere:
 *  - Strings end in NUL. They should be UTF-8, but names that come from users may hold any byte.
 *  - A pointer that is passed to a function is valid during that call only, unless stated.
 *  - A plugin function that returns int returns 0, or calls set_error and returns anything else.
 *  - No exception may leave a plugin function.
 *  - Structs that start with `size` only ever grow at their end. Skip kinds, types and flags that
 *    you do not know.
 *  - A plugin is never unloaded, and may have several instances at once.
 */
#ifndef LOOPTAP_ABI_H
#define LOOPTAP_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define LOOPTAP_DEFAULT(value) = value
extern "C" {
#else
#define LOOPTAP_DEFAULT(value)
#endif

/* Rises whenever the host offers more. A host loads every plugin of its version or an older one. */
#define LOOPTAP_ABI_VERSION 1

/* ---- Values ---- */

enum {
  LOOPTAP_NULL = 0,
  LOOPTAP_BOOL = 1,  /* integer is 0 or 1 */
  LOOPTAP_INT = 2,   /* integer */
  LOOPTAP_FLOAT = 3, /* number */
  LOOPTAP_TEXT = 4,  /* text */
  LOOPTAP_LIST = 5   /* `count` items */
};

/* Values and args travel in arrays, so these two structs never change. */
typedef struct looptap_value {
  uint32_t type;
  uint32_t count;
  union {
    int64_t integer;
    double number;
    const char* text;
    const struct looptap_value* items;
  };
} looptap_value;

typedef struct looptap_arg {
  const char* name;
  looptap_value value;
} looptap_arg;

/* ---- Where the loop is ---- */

/* What a schedule asks of one step. The values are bits, so that they combine into a set. */
enum {
  LOOPTAP_SKIP = 0,
  LOOPTAP_WARMUP = 1,         /* record, but leave out of statistics */
  LOOPTAP_ACTIVE = 2,         /* record */
  LOOPTAP_ACTIVE_AND_SAVE = 4 /* record, then close the window */
};

/* Counters say how much is complete, so during a step `batch` is that step's zero-based index. */
typedef struct looptap_position {
  uint32_t size LOOPTAP_DEFAULT(sizeof(looptap_position));
  int64_t epoch LOOPTAP_DEFAULT(0);
  int64_t batch LOOPTAP_DEFAULT(0);
  int64_t batch_in_epoch LOOPTAP_DEFAULT(0);
  int64_t sample LOOPTAP_DEFAULT(0);
  int64_t sample_in_epoch LOOPTAP_DEFAULT(0);
  int64_t token LOOPTAP_DEFAULT(0);
  int64_t token_in_epoch LOOPTAP_DEFAULT(0);
  double total_wct LOOPTAP_DEFAULT(0);     /* seconds from the first step to the last one's end */
  double epoch_wct LOOPTAP_DEFAULT(0);     /* the same, within this epoch */
  double batch_wct LOOPTAP_DEFAULT(0);     /* seconds that the last step took */
  int64_t epoch_length LOOPTAP_DEFAULT(0); /* steps in this epoch; 0 if unknown */
  int64_t first_batch LOOPTAP_DEFAULT(0);  /* the `batch` that this process resumed at, or 0 */
} looptap_position;

typedef struct looptap_event {
  uint32_t size;
  uint32_t action; /* of the callback's own schedule if it has one, else of the profiler's */
  const char* name;
  const looptap_position* position;
  const looptap_arg* args;
  size_t arg_count;
} looptap_event;

/* ---- What trace handlers receive ---- */

enum {
  LOOPTAP_SPAN_RECORD = 1,
  LOOPTAP_INSTANT_RECORD = 2,
  LOOPTAP_COUNTER_RECORD = 3, /* each arg is one series */
  LOOPTAP_METRIC_RECORD = 4   /* a logged metric; its one arg is "value" */
};

enum {
  LOOPTAP_RECORD_WARMUP = 1,      /* belongs to a warm-up step */
  LOOPTAP_RECORD_STEP = 2,        /* the span of one whole step */
  LOOPTAP_RECORD_CLIPPED = 4,     /* cut at the window's edge: only a part of the span */
  LOOPTAP_RECORD_OVERLAPPING = 8, /* does not nest: it outlived its parent or changed thread */
  LOOPTAP_RECORD_OPERATOR = 16    /* a LibTorch operator or a device's kernel */
};

/* Records come in no fixed order. Spans of one thread nest strictly, unless OVERLAPPING. */
typedef struct looptap_record {
  uint32_t kind;
  uint32_t flags;
  const char* name;
  const char* category; /* several are joined by commas; may be empty */
  int64_t begin_ns;     /* Unix time */
  int64_t duration_ns;  /* 0 unless a span */
  int64_t self_ns;      /* the duration less that of the children; operators count apart */
  int64_t batch;        /* the step that it is charged to */
  int64_t thread;       /* the system's thread id; a made-up one for a device's stream */
  const char* thread_name;
  const looptap_arg* args;
  size_t arg_count;
} looptap_record;

typedef struct looptap_records {
  uint32_t size;
  uint32_t stride; /* bytes from one record to the next: looptap_record may grow */
  const void* data;
  size_t count;
} looptap_records;

static inline const looptap_record* looptap_record_at(const looptap_records* records, size_t i) {
  return (const looptap_record*)((const char*)records->data + (i * records->stride));
}

/* A run of recorded steps. Fields from end_ns on are set only when it closes. */
typedef struct looptap_window {
  uint32_t size;
  int64_t index;       /* counts the windows of this handler's schedule, from 0 */
  int64_t loop_thread; /* the thread that runs the steps */
  int64_t first_batch;
  int64_t begin_ns;
  /* At the window's edge. On closing, `batch` is the number of steps completed and `epoch` is the
   * window's own. */
  const looptap_position* position;
  int64_t end_ns;
  int64_t warmup_steps;
  int64_t active_steps; /* a window with none is not worth saving */
  int64_t dropped;      /* records that this handler did not get */
  const char* reason;   /* "schedule", "epoch_end" or "run_end"; more may follow */
} looptap_window;

/* ---- The host ---- */

enum {
  LOOPTAP_LOG_DEBUG = 10,
  LOOPTAP_LOG_INFO = 20,
  LOOPTAP_LOG_WARNING = 30,
  LOOPTAP_LOG_ERROR = 40,
  LOOPTAP_LOG_CRITICAL = 50
};

/* What to do on finding this rank's files from an earlier run. */
enum {
  LOOPTAP_IF_EXISTS_ERROR = 0,    /* refuse, in start */
  LOOPTAP_IF_EXISTS_RESUME = 1,   /* carry on beside them */
  LOOPTAP_IF_EXISTS_OVERWRITE = 2 /* replace them */
};

typedef struct looptap_run_info {
  uint32_t size;
  uint32_t if_exists;
  const char* name;
  const char* output_dir; /* absolute; relative folders in options resolve under it */
  const char* folder;     /* output_dir/name */
  int64_t start_ns;       /* Unix time; no record is earlier */
  int64_t rank;
  int64_t local_rank;
  int64_t node_rank;
  int64_t world_size;
  int64_t local_world_size;
} looptap_run_info;

typedef struct looptap_host looptap_host;
typedef int (*looptap_event_fn)(void* user, const looptap_event* event);

/* One per instance, valid until destroy returns. Any thread may call its functions, unless stated.
 * In create there is no run yet, and only option, set_error and log do anything. */
struct looptap_host {
  uint32_t size;
  uint32_t abi_version;
  const looptap_run_info* run; /* NULL before start */

  /* A declared option, validated, or its default; valid until destroy. NULL if not declared. */
  const looptap_value* (*option)(const looptap_host* host, const char* name);
  /* Says why the current call on this thread fails. With an option's name (else NULL), the error
   * points at that option's line. */
  void (*set_error)(const looptap_host* host, const char* option, const char* message);
  void (*log)(const looptap_host* host, uint32_t level, const char* message);
  /* The function table of an extension that the descriptor lists, or NULL. */
  const void* (*extension)(const looptap_host* host, const char* id);

  /* For callbacks, in start only. `fn` runs on the loop's thread. "*" stands for every event. */
  int (*subscribe)(const looptap_host* host, const char* event, looptap_event_fn fn, void* user);
  /* Off the loop's thread, events and metrics reach callbacks at the next edge of a step. */
  void (*emit)(const looptap_host* host, const char* event, const looptap_arg* args, size_t count);
  void (*log_metric)(const looptap_host* host, const char* name, double value);
  void (*request_stop)(const looptap_host* host, const char* reason);

  /* Nonzero while any handler wants records. The next four do nothing otherwise. */
  int (*is_recording)(const looptap_host* host);
  /* Pass the result, even NULL, to end_span exactly once. */
  void* (*begin_span)(const looptap_host* host, const char* name, const char* category);
  void (*end_span)(const looptap_host* host, void* span);
  void (*instant)(const looptap_host* host, const char* name, const char* category);
  /* Series that are neither INT nor FLOAT are skipped. */
  void (*counter)(const looptap_host* host, const char* name, const char* category,
                  const looptap_arg* series, size_t count);

  /* Emits "artifact" for a finished file, with args "path", "artifact_name" and "overwrite". */
  void (*announce_file)(const looptap_host* host, const char* path, const char* artifact_name,
                        int overwrite);
  /* Deletes a file once those who heard it announced are done with it. */
  void (*remove_file)(const looptap_host* host, const char* path);
};

/* ---- Extensions ---- */

/* Makes a callback a source of records for the profiler's windows. Beside its events on the loop's
 * thread, it gets a trace handler's calls on a thread of its own (close among them), and the
 * profiler's handlers wait for its on_window_close before they close the same window.
 * Its on_records may be NULL. */
#define LOOPTAP_TRACE_SOURCE "looptap.trace_source/1"

typedef struct looptap_trace_source {
  uint32_t size;
  /* The time on the clock of the open window's records. Loop's thread only. */
  int64_t (*now_ns)(const looptap_host* host);
  /* Copies records into the closing window. In on_window_close only. */
  void (*add_records)(const looptap_host* host, const looptap_records* records);
} looptap_trace_source;

/* A plugin that calls LibTorch lists this prefix followed by the build that it was compiled
 * against, and is refused in a program that uses another.
 * looptap/torch/build.hpp spells the whole id. */
#define LOOPTAP_LIBTORCH_PREFIX "looptap.libtorch/"

/* `tensor` points to an at::Tensor. */
typedef void (*looptap_tensor_fn)(void* user, const char* name, const void* tensor);

typedef struct looptap_libtorch {
  uint32_t size;
  /* Calls `visit` once for each parameter of what the program watches. Loop's thread only. */
  void (*visit_parameters)(const looptap_host* host, looptap_tensor_fn visit, void* user);
} looptap_libtorch;

/* ---- What a plugin declares ---- */

enum { LOOPTAP_SCHEDULE = 1, LOOPTAP_TRACE_HANDLER = 2, LOOPTAP_CALLBACK = 3 };

enum {
  LOOPTAP_OPTION_NULLABLE = 1, /* null, None or "" give a NULL value */
  LOOPTAP_OPTION_LIST = 2,     /* a list of `type`; a lone value counts as a list of one */
  LOOPTAP_OPTION_MIN = 4,
  LOOPTAP_OPTION_MAX = 8
};

/* The names enabled, schedule, ranks, queue_size and when_full belong to the host. */
typedef struct looptap_option {
  uint32_t size;
  uint32_t type; /* BOOL, INT, FLOAT or TEXT */
  uint32_t flags;
  const char* name;
  const char* help;
  const char* default_yaml;   /* such as "4" or "'out.csv'"; NULL if the option is required */
  double min;                 /* inclusive, if flags say so */
  double max;                 /* likewise */
  const char* const* choices; /* for TEXT: NULL, or the allowed values followed by NULL */
} looptap_option;

/* A failing callback is normally reported and switched off. A guard's failure stops the loop. */
enum { LOOPTAP_GUARD = 1 };

/* Must stay valid for the life of the process. Unused functions are NULL. */
typedef struct looptap_descriptor {
  uint32_t size;
  uint32_t abi_version;
  uint32_t kind;
  uint32_t flags;
  const char* name; /* letters, digits and underscores; the same as the file's */
  const char* summary;
  const looptap_option* const* options; /* NULL, or ends in NULL */
  const char* const* extensions;        /* those that it cannot do without; likewise */

  /* Required. Reads and checks the options, and touches nothing: validating a config calls create
   * and destroy alone. */
  int (*create)(const looptap_host* host, void** instance);
  /* Before training, on the thread that makes the run. A failure here is fatal. */
  int (*start)(void* instance);
  /* Once, if every plugin started, even after a failure of this one. For a trace handler, on its
   * own thread after its last window. */
  int (*close)(void* instance);
  /* Not called for a handler that the run had to abandon. */
  void (*destroy)(void* instance);

  /* Required of a schedule. Asked on the loop's thread for each step, when the step before it has
   * ended. It is asked again if an epoch begins or the run resumes before that step does. */
  int (*action)(void* instance, const looptap_position* position, uint32_t* action);

  /* A trace handler's, called one at a time on a thread of its own. on_records is required, and
   * comes only between the other two. */
  int (*on_window_open)(void* instance, const looptap_window* window);
  int (*on_records)(void* instance, const looptap_records* records);
  int (*on_window_close)(void* instance, const looptap_window* window);
} looptap_descriptor;

/* The one symbol that a plugin exports. May be called many times, from any thread. */
__attribute__((visibility("default"))) const looptap_descriptor* looptap_plugin(void);

#ifdef __cplusplus
}
#endif
#undef LOOPTAP_DEFAULT

#endif
