# @package _global_
# Rewards learned from a noisy expert's actions on the grid, by the true value of their plan.
defaults:
  - override /env: gridworld
  - override /loss: max_causal_entropy

env:
  height: 6
  width: 6
horizon: 14
behavior: epsilon_greedy
episodes: 320
points: 4
tasks: 1
brackets: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(5)
