title: The two-state simulation
quantity: RMSE, and mean relative suboptimality
measure:
  _target_: orl_torch.experiment.reproduce.experiments.simulation
  episodes: 2048
  target: [[0.25, 0.75], [0.75, 0.25]]
vary:
  horizon:
    label: horizon H
    points: [10, 30, 100, 300, 1000]
rms: [fixed_policy, suboptimality, empirical_optimum]
printed: {relative_suboptimality: 0.0011}
repeats: 100
seed: 0
quick: {}
