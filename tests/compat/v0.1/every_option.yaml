enabled: true
run_name: null
output_dir: .
description: Every key and option of release 0.1
seed: 1
log_level: info
if_exists: error
plugin_paths: []
step_optimizer: 0
close_timeout_seconds: 60
profiler:
  enabled: true
  module_spans: true
  prof_schedule:
    cyclic: {skip_first: 0, wait: 0, warmup: 1, active: 4, repeat: 1, per: epoch, enabled: true}
  prof_trace_handlers:
  - json:
      folder: '{run_name}/traces'
      filename: ep{epoch}-ba{batch}-rank{rank}.json
      artifact_name: '{run_name}/traces/ep{epoch}-ba{batch}-rank{rank}.json'
      overwrite: false
      num_traces_to_keep: -1
      merged_trace_filename: node{node_rank}.json
      merged_trace_artifact_name: '{run_name}/traces/merged_trace.json'
      enabled: true
      ranks: null
      queue_size: 67108864
      when_full: drop
      schedule:
        always: {save_every: 1000, enabled: true}
  - summary:
      rows: 20
      module_rows: 15
      operator_rows: 10
      enabled: true
      ranks: null
      queue_size: 67108864
      when_full: drop
      schedule:
        steps:
          at: ['1']
          warmup: 0
          enabled: true
  - flight_recorder:
      folder: '{run_name}/flight'
      steps: 50
      max_memory: 67108864
      slow_factor: 4
      min_excess_ms: 20
      cool_down_seconds: 60
      max_files: 20
      enabled: true
      ranks: null
      queue_size: 67108864
      when_full: drop
      schedule:
        timed: {every_seconds: 1, skip_first: 0, warmup: 1, active: 4, enabled: true}
  sys_prof_cpu: true
  sys_prof_memory: false
  sys_prof_disk: false
  sys_prof_net: false
  sys_prof_gpu: null
  sys_prof_stats_thread_interval_seconds: 0.5
  sys_prof_enabled: null
  sys_prof_ranks: null
  torch_prof_folder: '{run_name}/torch_traces'
  torch_prof_filename: rank{rank}.{batch}.pt.trace.json
  torch_prof_artifact_name: '{run_name}/torch_traces/rank{rank}.{batch}.pt.trace.json'
  torch_prof_overwrite: false
  torch_prof_num_traces_to_keep: -1
  torch_prof_use_gzip: false
  torch_prof_record_shapes: false
  torch_prof_profile_memory: false
  torch_prof_with_stack: false
  torch_prof_with_flops: false
  torch_prof_enabled: true
  torch_prof_ranks: null
debugging:
  enabled: true
  enable_determinism: false
  forward_hooks:
  - nan:
      module_filter: []
      raise_exception: false
      allow_infinity: false
      save_replay: false
      enabled: true
      ranks: null
  - print_forward:
      module_filter: []
      print_shape_only: false
      enabled: true
      ranks: [0]
  - dump:
      module_filter: []
      outdir: '{run_name}/dumps'
      buffer_steps: null
      max_memory: 1073741824
      overwrite: false
      enabled: true
      ranks: null
callbacks:
- checkpoint: {folder: '{run_name}', every: null, every_epochs: null, checkpoints_to_keep: 1, best_metric: null,
    best_mode: min, save_on_sigterm: false, overwrite: false, enabled: true, ranks: null}
- report:
    filename: '{run_name}/report.html'
    enabled: true
    ranks: [0]
- run_record:
    enable_git_track: false
    git_folder: .
    max_file_size: 1048576
    withhold: []
    enabled: true
    ranks: [0]
- sheet:
    filename: runs.csv
    sheet_track_name: null
    credential_path: null
    worksheet: looptap
    api_url: null
    interval_seconds: 30
    close_wait_seconds: 20
    enabled: true
    ranks: [0]
- tensorboard:
    folder: '{run_name}/tensorboard'
    metrics_every: 1
    parameters_every: 100
    gradients_every: 100
    updates_every: 100
    histograms_every: 1000
    overwrite: false
    enabled: true
    ranks: [0]
stores:
- folder: {root: copies, enabled: true, ranks: null}
- s3: {root: null, part_size: 16777216, enabled: true, ranks: null}
