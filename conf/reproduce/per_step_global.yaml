title: The global error of the per-step estimate
quantity: global uniform error, and one policy's error
measure:
  _target_: orl_torch.experiment.reproduce.suprema.per_step_global
  horizon: 8  # short enough to try every policy of the two-state MDP
  episodes: 10_000_000_000  # the first term of [T] 3.2 leads only from n d_m = H²SA
  bandits: 4
  actions: 3
  budget: 2.0e+9
vary:
  episodes:
    label: episodes, at H = 8
    points: [4000, 16000, 64000, 256000, 1024000]
  horizon:
    label: horizon H
    points: [8, 16, 32, 64, 128]
    suffix: _by_horizon
repeats: 40
seed: 0
quick: {repeats: 3}
