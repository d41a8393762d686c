# yaml-language-server: $schema=../schemas/config.schema.json
# Where does a step's time go? Records 20 steps, once, after start-up has settled.
output_dir: runs

profiler:
  prof_schedule:
    cyclic: {skip_first: 10, warmup: 2, active: 20, per: run}
