# @package _global_
# The table against the neural models on ICU-Sepsis, by the true value of each one's plan.
defaults:
  - override /env: icu_sepsis

points: 1
tasks: 1
brackets: false
metrics:
  plan_value:
    _target_: orl_torch.plugin_value

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: tabular,neural,full_rank
      episodes: 1000,10000
      seed: range(5)
