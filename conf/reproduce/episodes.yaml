title: Every error falls with the number of episodes
quantity: error
measure:
  _target_: orl_torch.experiment.reproduce.experiments.episodes
  env: {_target_: orl_torch.envs.random_mdp, states: 10, actions: 3, horizon: 10}
  budget: 2.0e+9
vary:
  episodes:
    label: episodes
    points: [250, 1000, 4000, 16000, 64000]
repeats: 40
seed: 0
quick: {repeats: 10}
