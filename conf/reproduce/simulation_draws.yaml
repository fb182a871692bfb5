title: Suboptimality in the two-state simulation, over draws of the MDP
quantity: suboptimality
measure:
  _target_: orl_torch.experiment.reproduce.experiments.simulation_draws
  episodes: 2048
  logs: 100
vary:
  horizon:
    label: horizon H
    points: [10, 30, 100, 300, 1000]
rms: [rmse]
repeats: 100
seed: 0
quick: {repeats: 10}
