# Written by `looptap tune`.
# The program was 1.72 times as fast (1.49 to 2.00): a step took 3.29 ms in place of 5.68 ms.
# That holds for one machine and one size of model and batch.
output_dir: null  # for a report on each run, write `inherits: checkup` instead

callbacks:
  # Gains 1.54 (1.44 to 1.66) with the others; changes rounding.
  # Without looptap: images = images.clone(torch::MemoryFormat::ChannelsLast);
  channels_last: {}
  # Gains 1.10 (1.03 to 1.19) with the others; changes rounding.
  # Without looptap: at::globalContext().setFlushDenormal(true);  // before the first operator
  flush_denormals: {}
  # Gains 1.09 (1.01 to 1.17) with the others; changes rounding.
  # Without looptap: call at::_fused_adam_, at::_fused_adamw_ or at::_fused_sgd_ in place of step(), as LibTorch has no option for it
  fused_optimizer: {}
  # Gains 1.32 (1.23 to 1.41) with the others; bit-identical.
  # Without looptap: export MALLOC_TRIM_THRESHOLD_=1073741824 MALLOC_MMAP_THRESHOLD_=1073741824
  heap: {}
