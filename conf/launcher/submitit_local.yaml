# @package _global_
# The Slurm path on this machine, for a trial. Needs the `slurm` extra.
defaults:
  - override /hydra/launcher: submitit_local
