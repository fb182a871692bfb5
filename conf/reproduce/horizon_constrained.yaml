title: Constrained plans against the horizon
quantity: mean positive part
measure:
  _target_: orl_torch.experiment.reproduce.horizons.constrained_gap
  episodes: 10_000_000_000  # as in horizon_local
  bandits: 4
  actions: 3
  tau: 0.1
vary:
  horizon:
    label: horizon H
    points: [8, 16, 32, 64, 128]
repeats: 100
seed: 0
quick: {repeats: 10}
