title: The anchor model against the horizon, at a fixed N
quantity: error in Q at the worst τ
measure:
  _target_: orl_torch.experiment.reproduce.horizons.anchor_gap
  samples: 10_000_000  # [S] 6.2 needs N well past H²S
  states: 30
  anchors: 6
vary:
  horizon:
    label: horizon H
    points: [8, 16, 32, 64, 128]
repeats: 200
seed: 0
quick: {repeats: 40}
