# yaml-language-server: $schema=../schemas/config.schema.json
# What ./dev demo runs. Try:
#   ./dev demo profiler.prof_schedule.cyclic.active=10
#   LOOPTAP_EXPERIMENT=deep ./dev demo
output_dir: runs              # each run gets a new folder in here
seed: 17

variables:                    # read by examples/fashion_mnist
  epochs: 3
  batch_size: 64
  lr: 3e-3
  stop_at_step: null          # then go on with: run_name=NAME if_exists=resume
  grad_accum: 1
  device: auto
  data_dir: null              # a folder with the full IDX files; null for the shipped slice

profiler:
  prof_schedule:              # in each epoch: skip 5 steps, warm up for 1, record 4
    cyclic: {skip_first: 5, wait: 0, warmup: 1, active: 4, repeat: 1}
  prof_trace_handlers:
    - json: {}                # traces for https://ui.perfetto.dev
    - summary: {}             # a table when the run ends
    - flight_recorder: {}     # the last steps, if one of them is slow
  memory: true

debugging:
  forward_hooks:
    - nan: {raise_exception: true}

callbacks:
  - health: {}
  - anatomy: {}
  - shapes: {}
  - runtime_estimator: {}
  - run_record: {}
  - tensorboard: {}
  - checkpoint: {every: 50, every_epochs: 1, best_metric: eval/accuracy, best_mode: max}
  - report: {}

experiments:
  deep:                       # every system counter, and operators in all detail
    profiler:
      sys_prof_memory: true
      sys_prof_disk: true
      sys_prof_net: true
      torch_prof_record_shapes: true
      torch_prof_profile_memory: true
      torch_prof_with_stack: true
      torch_prof_with_flops: true
  everything:                 # every step, and evaluation too
    profiler:
      prof_schedule: always
  quiet:
    enabled: false
