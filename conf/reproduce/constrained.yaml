title: Constrained plans lose and violate less with more episodes
quantity: mean positive part
measure:
  _target_: orl_torch.experiment.reproduce.experiments.constrained
  env: {_target_: orl_torch.envs.random_mdp, states: 10, actions: 3, horizon: 10}
vary:
  episodes:
    label: episodes
    points: [250, 1000, 4000, 16000, 64000]
repeats: 300
seed: 0
quick: {repeats: 40}
