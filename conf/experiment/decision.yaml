# @package _global_
# Two anchors on RiverSwim: too few for the dynamics, and enough for the decisions.
defaults:
  - override /env: riverswim
  - override /model: neural

model:
  features:
    anchors: 2
fit:
  use_counts: false  # the two anchors alone, under both losses
points: 3
tasks: 1
brackets: false
metrics:
  plan_value:
    _target_: orl_torch.plugin_value

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      loss: likelihood,decision
      seed: range(5)
