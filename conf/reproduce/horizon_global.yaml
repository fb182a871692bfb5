title: The global error of the pooled estimate against the horizon
quantity: global uniform error
measure:
  _target_: orl_torch.experiment.reproduce.suprema.pooled_global
  episodes: 10_000_000_000  # as in horizon_local
  bandits: 4
  actions: 3
  budget: 2.0e+9
vary:
  horizon:
    label: horizon H
    points: [8, 16, 32, 64, 128]
repeats: 40
seed: 0
quick: {repeats: 3}
