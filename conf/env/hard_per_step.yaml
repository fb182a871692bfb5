_target_: orl_torch.envs.hard_per_step
bandits: 4
actions: 3
tau: 0.05
seed: 0
