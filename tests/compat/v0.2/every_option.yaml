enabled: true
run_name: null
output_dir: .
description: Every key and option of release 0.2
seed: 1
log_level: info
if_exists: error
plugin_paths: []
infer: true
step_optimizer: null
thin_out_after: null
close_timeout_seconds: 60
profiler:
  enabled: true
  module_spans: true
  device_time: true
  prof_schedule:
    cyclic: {skip_first: 0, wait: 0, warmup: 1, active: 4, repeat: 1, per: epoch, enabled: true}
  prof_trace_handlers:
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
        always: {save_every: 1000, enabled: true}
  - json:
      folder: '{run_name}/traces'
      filename: ep{epoch}-ba{batch}-rank{rank}.json
      artifact_name: '{run_name}/traces/ep{epoch}-ba{batch}-rank{rank}.json'
      overwrite: false
      num_traces_to_keep: -1
      merged_trace_filename: node{node_rank}.json
      merged_trace_artifact_name: '{run_name}/traces/merged_trace.json'
      merged_trace_max_size: 1073741824
      enabled: true
      ranks: null
      queue_size: 67108864
      when_full: drop
      schedule:
        steps:
          at: [1]
          warmup: 0
          enabled: true
  - summary:
      rows: 20
      module_rows: 15
      operator_rows: 10
      enabled: true
      ranks: null
      queue_size: 67108864
      when_full: drop
      schedule:
        timed: {every_seconds: 600, skip_first: 0, warmup: 1, active: 4, enabled: true}
  memory_limit: 0
  memory_enabled: null
  memory_ranks: null
  sampler_hertz: 100
  sampler_enabled: null
  sampler_ranks: null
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
  torch_prof_max_operators: 500000
  torch_prof_enabled: null
  torch_prof_ranks: null
debugging:
  enabled: true
  enable_determinism: false
  forward_hooks:
  - dump:
      module_filter: []
      outdir: '{run_name}/dumps'
      buffer_steps: null
      max_memory: 1073741824
      overwrite: false
      enabled: true
      ranks: null
  - nan:
      module_filter: []
      raise_exception: false
      allow_infinity: false
      save_replay: false
      operators: false
      loss_scaling: false
      trace_on_device: true
      enabled: true
      ranks: null
  - print_forward:
      module_filter: []
      print_shape_only: false
      enabled: true
      ranks: [0]
callbacks:
- activation_monitor:
    interval: 25ba
    ignore_module_types: []
    enabled: true
    ranks: null
- black_box: {hang_seconds: 60, hang_factor: 10, end_on_hang: false, enabled: true, ranks: null}
- checkpoint: {folder: '{run_name}', every: null, every_epochs: null, checkpoints_to_keep: 1, best_metric: null,
    best_mode: min, save_on_sigterm: false, sigterm_deadline_seconds: 300, overwrite: false, enabled: true,
    ranks: null}
- early_stopper: {monitor: loss, dataloader_label: train, comp: null, exit: false, min_delta: 0, patience: '1',
    enabled: true, ranks: null}
- health: {gradients_every: 200, enabled: true, ranks: null}
- lr_monitor: {enabled: true, ranks: null}
- optimizer_monitor: {log_optimizer_metrics: true, batch_log_interval: 10, enabled: true, ranks: null}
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
- runtime_estimator: {max_duration: null, skip_batches: 1, time_unit: hours, enabled: true, ranks: null}
- shapes:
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
- speed_monitor: {window_size: 100, flops_per_batch: null, gpu_flops_available: null, time_unit: hours,
    enabled: true, ranks: null}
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
- threshold_stopper: {monitor: loss, dataloader_label: train, comp: null, exit: false, threshold: 0.1,
    stop_on_batch: false, enabled: true, ranks: null}
stores:
- folder: {root: copies, enabled: true, ranks: null}
- s3: {root: null, part_size: 16777216, enabled: true, ranks: null}
experiments:
  brief: {thin_out_after: 100, infer: false}
