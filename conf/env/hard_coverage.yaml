_target_: orl_torch.envs.hard_coverage
bandits: 4
actions: 3
tau: 0.05
seed: 0
d_m: 0.01
