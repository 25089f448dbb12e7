base: &base {mem_mb: 100, runtime: '5'}
default-resources:
  - mem_mb=max(2*input.size_mb, 1000)
set-threads: {all: 4}
set-resources:
  all:
    <<: *base
    slurm_partition: gpu
