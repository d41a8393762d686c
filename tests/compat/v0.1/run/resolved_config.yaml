enabled: true
run_name: "r"
output_dir: "."
if_exists: "error"
plugin_paths: []
close_timeout_seconds: 60
variables:
  epochs: 2
  batches: 2
profiler:
  enabled: true
  prof_schedule:
    cyclic:
      skip_first: 0
      wait: 0
      warmup: 1
      active: 1
      repeat: 1
      per: "epoch"
      enabled: true
  prof_trace_handlers:
    - json:
        folder: "{run_name}/traces"
        filename: "ep{epoch}-ba{batch}-rank{rank}.json"
        artifact_name: "{run_name}/traces/ep{epoch}-ba{batch}-rank{rank}.json"
        overwrite: false
        num_traces_to_keep: -1
        merged_trace_filename: "node{node_rank}.json"
        merged_trace_artifact_name: "{run_name}/traces/merged_trace.json"
        enabled: true
        queue_size: 67108864
        when_full: "drop"
    - summary:
        rows: 20
        operator_rows: 10
        enabled: true
        queue_size: 67108864
        when_full: "drop"
  sys_prof_cpu: true
  sys_prof_memory: false
  sys_prof_disk: false
  sys_prof_net: false
  sys_prof_gpu: null
  sys_prof_stats_thread_interval_seconds: 0.5
  sys_prof_enabled: null
  torch_prof_enabled: null
