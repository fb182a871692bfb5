title: Pooling the steps saves a factor of √H
quantity: suboptimality at the worst τ
measure:
  _target_: orl_torch.experiment.reproduce.horizons.suboptimality
  episodes: 10_000_000_000  # the first term of [S] 4.1 leads only from n d_m = H³S
  bandits: 4
  actions: 3
vary:
  horizon:
    label: horizon H
    points: [8, 16, 32, 64, 128]
repeats: 500
seed: 0
quick: {repeats: 150}
