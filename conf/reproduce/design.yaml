title: The designed logger against the uniform one
quantity: task-agnostic gap
measure:
  _target_: orl_torch.experiment.reproduce.loggers.design
  lock: {_target_: orl_torch.envs.combination_lock}
  random: {_target_: orl_torch.envs.random_mdp, states: 10, actions: 3, horizon: 10}
  each: 50
  tasks: 256
vary:
  episodes:
    label: episodes, in rounds of 50
    points: [75, 150, 300, 600, 1200]
repeats: 12
seed: 0
quick: {repeats: 2}
