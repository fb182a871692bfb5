# @package _global_
# The table against the anchor and the neural models, in a low-rank MDP.
defaults:
  - override /env: anchor

points: 1
tasks: 1
brackets: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: tabular,anchor,neural,full_rank
      episodes: 100,1000,10000
      seed: range(5)
