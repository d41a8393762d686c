# yaml-language-server: $schema=../schemas/config.schema.json
# Is the loop waiting for data, and on what? Look at event/dataloader beside the disk and network.
output_dir: runs

profiler:
  prof_schedule:              # the start of each epoch, where loaders refill
    cyclic: {warmup: 0, active: 50, repeat: 3}
  sys_prof_memory: true
  sys_prof_disk: true
  sys_prof_net: true
  sys_prof_stats_thread_interval_seconds: 0.05

experiments:
  suspect:                    # once you know which steps stall
    profiler:
      prof_schedule:
        steps: {at: [100, 250-260], warmup: 1}
