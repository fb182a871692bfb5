title: The worst reward is far worse than any sampled one
quantity: reward-free gap
measure:
  _target_: orl_torch.experiment.reproduce.experiments.reward_free
  episodes: 400
  states: 10
  actions: 3
  horizon: 10
  budget: 2.0e+9
vary:
  episodes:
    label: episodes for each state
    points: [100, 400, 1600, 6400]
  states:
    label: states S
    points: [4, 8, 16, 32]
    suffix: _by_states
repeats: 20
seed: 0
quick: {repeats: 4}
