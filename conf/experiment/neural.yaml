# @package _global_
# The neural model against the table, on every environment that has one.
points: 1
tasks: 1
brackets: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: anchor,cliffwalking,cliffwalking_slippery,frozenlake,frozenlake8x8,gridworld,hard_coverage,hard_per_step,hard_stationary,icu_sepsis,lock,perishable,random,riverswim,sparse,taxi,two_state
      model: tabular,neural
      episodes: 100,1000,10000
      seed: range(5)
