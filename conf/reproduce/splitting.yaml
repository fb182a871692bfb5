title: Splitting the data gains nothing, and small folds fail
quantity: RMSE
measure:
  _target_: orl_torch.experiment.reproduce.experiments.splitting
  horizon: 20
  episodes: 2048
  target: [[0.25, 0.75], [0.75, 0.25]]
vary:
  folds:
    label: folds
    points: [1, 4, 16, 32, 64, 128, 256]
    fit: false
rms: [opema, tmis]
repeats: 400
seed: 0
quick: {repeats: 100}
