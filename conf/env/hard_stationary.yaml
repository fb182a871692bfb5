_target_: orl_torch.envs.hard_stationary
bandits: 4
actions: 3
tau: 0.05
seed: 0
