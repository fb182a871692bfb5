# @package _global_
# Tabular against anchor against neural, in a low-rank MDP.
defaults:
  - override /env: anchor

points: 4
tasks: 1
brackets: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: tabular,anchor,neural
      seed: range(3)
