title: The global error grows with the states faster than the local one
quantity: error
measure:
  _target_: orl_torch.experiment.reproduce.experiments.states
  horizon: 10
  samples: 100_000_000  # the first term of [S] 4.1 leads only from H⁴S samples
  eps_opt: 1.0  # about the papers' radius at the first point
  budget: 1.0e+10  # with less, the search is cut short at the last point
vary:
  states:
    label: states S
    points: [8, 16, 32, 64, 128]
repeats: 30
seed: 0
quick: {repeats: 5}
