# @package _global_
# The learners on ICU-Sepsis: each policy's true value, beside its estimate from the log.
defaults:
  - override /env: icu_sepsis

episodes: 8000
points: 4
tasks: 1
brackets: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner: cautious,plugin,lcb,robust,spibb,cloning
      seed: range(5)
