title: The local error of the per-step estimate
quantity: local uniform error
measure:
  _target_: orl_torch.experiment.reproduce.suprema.per_step_local
  horizon: 8
  episodes: 10_000_000_000  # as in per_step_global
  bandits: 4
  actions: 3
  tau: 0.3  # wrong arms then cost more than the radius √H/S, from the first point on
  budget: 2.0e+9
vary:
  episodes:
    label: episodes, at H = 8
    points: [4000, 16000, 64000, 256000, 1024000]
  horizon:
    label: horizon H
    points: [8, 16, 32, 64, 128]
    suffix: _by_horizon
repeats: 15
seed: 0
quick: {repeats: 2}
