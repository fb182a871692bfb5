title: The reward-free gap against the horizon
quantity: reward-free gap
measure:
  _target_: orl_torch.experiment.reproduce.horizons.reward_free_gap
  episodes: 1_000_000
  bandits: 4
  actions: 3
  budget: 1.0e+10  # with less, the search is cut short at the last points
vary:
  horizon:
    label: horizon H
    points: [8, 16, 32, 64, 128]
repeats: 25
seed: 0
quick: {repeats: 4}
