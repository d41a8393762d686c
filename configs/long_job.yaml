# yaml-language-server: $schema=../schemas/config.schema.json
# For a job that runs for days: a few steps every ten minutes, in bounded disk space.
output_dir: runs
if_exists: resume             # a restart under the same run_name keeps the earlier traces

variables:
  keep: 144                   # a day's worth

profiler:
  prof_schedule:
    timed: {every_seconds: 600, skip_first: 10, warmup: 0, active: 5}
  prof_trace_handlers:
    - json:
        num_traces_to_keep: ${variables.keep}
        merged_trace_filename: null   # it would grow without end
    - flight_recorder: {}
    - summary:
        schedule: always      # cheap enough to see every step
  sys_prof_memory: true
