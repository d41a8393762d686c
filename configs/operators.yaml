# yaml-language-server: $schema=../schemas/config.schema.json
# Which operators are slow, on which shapes, and under which span? Operators cost tens of percent
# while they are recorded, so the window is short.
inherits: quick_look.yaml

profiler:
  prof_schedule:
    cyclic: {active: 5}
  torch_prof_record_shapes: true
  torch_prof_with_flops: true
  torch_prof_with_stack: true

experiments:
  memory:                     # and what do they allocate?
    profiler:
      sys_prof_memory: true
      torch_prof_profile_memory: true
