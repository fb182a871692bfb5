# @package _global_
# A Slurm job array. Needs the `slurm` extra.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    timeout_min: 120
    cpus_per_task: 2
    mem_gb: 8
