title: Thin coverage costs as much as few episodes
quantity: suboptimality at the worst τ
measure:
  _target_: orl_torch.experiment.reproduce.experiments.coverage
  d_m: 0.01
  horizon: 22
  episodes: 1000000
vary:
  d_m:
    label: d_m
    points: [0.001, 0.003, 0.01, 0.03, 0.1]
  horizon:
    label: horizon H, at d_m = 0.01
    points: [10, 18, 34, 66, 130]  # the gate takes two steps
    suffix: _by_horizon
repeats: 500
seed: 0
quick: {repeats: 100}
