title: From the local error to the global one
quantity: error
measure:
  _target_: orl_torch.experiment.reproduce.experiments.eps_opt
  env: {_target_: orl_torch.envs.random_mdp, states: 10, actions: 3, horizon: 10}
  samples: 1000
  budget: 2.0e+9
vary:
  eps_opt:
    label: radius ε_opt of the local class
    points: [0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0]
    fit: false
    marks: {√(H/S): 1.0}
repeats: 40
seed: 0
quick: {repeats: 6}
