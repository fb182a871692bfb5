title: More tasks cost little
quantity: task-agnostic gap
measure:
  _target_: orl_torch.experiment.reproduce.experiments.tasks
  env: {_target_: orl_torch.envs.random_mdp, states: 10, actions: 3, horizon: 10}
  samples: 1000
vary:
  tasks:
    label: ln K, for K tasks
    points: [4, 16, 64, 256, 1024, 4096]
    log_of: true
repeats: 200
seed: 0
quick: {repeats: 30}
