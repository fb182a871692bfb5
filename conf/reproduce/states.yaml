title: The global error grows with the states; the local one does not
quantity: error at H = 2
measure:
  _target_: orl_torch.experiment.reproduce.experiments.states
  samples: 2000
  budget: 2.0e+9
vary:
  states:
    label: states S
    points: [8, 16, 32, 64, 128]
    theory: {global: 0.5, local: 0.0}
repeats: 40
seed: 0
quick: {repeats: 8}
