# yaml-language-server: $schema=../../schemas/config.schema.json
output_dir: runs

variables:
  steps: 100
  slow_rank: null             # to see what `looptap report` makes of a straggler
  slow_ms: 20
  slow_from: 0                # the step
  slow_every: 1               # steps
  average: true               # false, or `same_data: true`, makes a mistake that the report names
  same_data: false

profiler:
  prof_schedule:
    cyclic: {skip_first: 10, warmup: 0, active: 20}

callbacks:
  - checkpoint: {every: 50}
  - anatomy
