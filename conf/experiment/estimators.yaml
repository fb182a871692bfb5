# @package _global_
# The estimators on a known MDP: their error and coverage for the optimal policy's value.
defaults:
  - override /env: random

horizon: 8
behavior: epsilon_greedy
propensities: true
target: optimal
episodes: 1600
points: 5
tasks: 1
brackets: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      estimator: auto,direct,is,wis,dr,marginal_dr
      seed: range(10)
