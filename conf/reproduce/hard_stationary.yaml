title: The pooled estimate on hard_stationary
quantity: uniform error, and suboptimality at the worst τ
measure:
  _target_: orl_torch.experiment.reproduce.suprema.hard
  horizon: 8
  episodes: 1_000_000_000_000  # d_m falls as 1/H, and n d_m is to stay past H³S
  per_step: false
  tau: 0.3  # as in per_step_local
  budget: 2.0e+9
vary:
  episodes:
    label: episodes, at H = 8
    points: [16000, 64000, 256000, 1024000]
  horizon:
    label: horizon H
    points: [8, 16, 32, 64, 128]
    suffix: _by_horizon
repeats: 40
seed: 0
quick: {repeats: 2}
