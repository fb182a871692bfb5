title: The task-agnostic gap against the horizon
quantity: task-agnostic gap at the worst τ
measure:
  _target_: orl_torch.experiment.reproduce.horizons.task_gap
  episodes: 10_000_000_000  # the first term of [S] 5.3 leads only from n d_m = H³S log K
  bandits: 4
  actions: 3
  tasks: 32
vary:
  horizon:
    label: horizon H
    points: [8, 16, 32, 64, 128]
repeats: 100
seed: 0
quick: {repeats: 15}
