title: The local error against the horizon
quantity: local uniform error
measure:
  _target_: orl_torch.experiment.reproduce.horizons.local_error
  episodes: 10_000_000_000  # the first term of [S] 4.1 leads only from n d_m = H³S
  bandits: 4
  actions: 3
  tau: 0.1
  budget: 2.0e+9
vary:
  horizon:
    label: horizon H
    points: [8, 16, 32, 64, 128]
repeats: 40
seed: 0
quick: {repeats: 6}
