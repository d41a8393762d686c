# yaml-language-server: $schema=../../schemas/config.schema.json
run_name: nan
output_dir: runs
if_exists: overwrite
seed: 1

debugging:
  forward_hooks:
    - nan: {raise_exception: true, save_replay: true}

profiler:
  prof_trace_handlers: [flight_recorder]
