title: With anchors, the error does not grow with the states
quantity: error in Q
measure:
  _target_: orl_torch.experiment.reproduce.experiments.anchors
  samples: 4000
  states: 100
  anchors: 8
  horizon: 10
vary:
  samples:
    label: samples N at each anchor
    points: [250, 1000, 4000, 16000, 64000]
  states:
    label: states S
    points: [25, 100, 400, 1600]
    suffix: _by_states
repeats: 60
seed: 0
quick: {repeats: 12}
