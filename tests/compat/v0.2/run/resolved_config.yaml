enabled: true
run_name: "run"
output_dir: "."
description: null
experiment: "default"
seed: 1
log_level: "info"
if_exists: "error"
plugin_paths: []
infer: true
step_optimizer: null
thin_out_after: null
close_timeout_seconds: 60
variables:
  epochs: 2
profiler:
  enabled: true
  module_spans: true
  device_time: true
  prof_schedule:
    cyclic:
      skip_first: 0
      wait: 0
      warmup: 0
      active: 2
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
        merged_trace_max_size: 1073741824
        enabled: true
        ranks: null
        queue_size: 67108864
        when_full: "drop"
  sys_prof_cpu: false
  sys_prof_enabled: null
  torch_prof_enabled: null
  memory_limit: 0
  memory_enabled: true
  memory_ranks: null
debugging:
  enabled: true
  enable_determinism: false
  forward_hooks:
    - dump:
        module_filter: []
        outdir: "{run_name}/dumps"
        buffer_steps: 4
        max_memory: 1073741824
        overwrite: false
        enabled: true
        ranks: null
callbacks:
  - checkpoint:
      folder: "{run_name}"
      every: null
      every_epochs: null
      checkpoints_to_keep: 1
      best_metric: null
      best_mode: "min"
      save_on_sigterm: false
      sigterm_deadline_seconds: 300
      overwrite: false
      enabled: true
      ranks: null
  - health:
      gradients_every: 200
      enabled: true
      ranks: null
  - shapes:
      enabled: true
      ranks:
        - 0
      schedule:
        cyclic:
          skip_first: 1
          wait: 0
          warmup: 0
          active: 1
          repeat: 1
          per: "run"
          enabled: true
