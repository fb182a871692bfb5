title: Pooling the steps saves a factor of √H
quantity: suboptimality at the worst τ
measure:
  _target_: orl_torch.experiment.reproduce.experiments.horizon
  episodes: 100000
  bandits: 4
  actions: 3
vary:
  horizon:
    label: horizon H
    points: [8, 16, 32, 64, 128]
    theory: {per_step: 1.5, pooled: 1.0}
repeats: 500
seed: 0
quick: {repeats: 150}
