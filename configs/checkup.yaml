# The checkup: what `looptap run -- PROGRAM` uses when it is given no config. It is cheap enough to
# leave on, and its files stay small however long the job runs.
output_dir: runs              # each run gets a folder of its own in here
thin_out_after: 64MiB         # then metrics and step times are written every 10 seconds

profiler:
  prof_schedule:              # which steps are traced: ten near the start, and every ten minutes
    timed: {skip_first: 3, warmup: 1, active: 10, every_seconds: 600}
  prof_trace_handlers:
    - json:                   # for Perfetto
        num_traces_to_keep: 20
        merged_trace_max_size: 64MiB
  sampler: true               # names your own functions and lines, on any thread
  memory: true                # says who holds the memory, and names leaks

debugging:
  forward_hooks:
    - nan:                    # names the operator and line that made a NaN
        trace_on_device: false  # on a GPU, true names it too, at twice the kernels

callbacks:
  - black_box                 # says where a job crashed, or where it hangs
  - health                    # records the gradients and the use of cores, for the rules
  - anatomy                   # examines a few steps call by call, for the rules on everyday mistakes
  - operator_times            # times the operators of a few steps, to name the heaviest
  - shapes                    # for the report's tree of modules
  - speed_monitor: {full_steps_only: true}   # most steps are light, and these two miss those
  - lr_monitor: {full_steps_only: true}
  # - runtime_estimator: {max_duration: 1000ba, full_steps_only: true}   # then `looptap watch` shows the time left
  - report                    # logs findings as they come; at the end, prints them and writes report.html
