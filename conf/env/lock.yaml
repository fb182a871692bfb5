_target_: orl_torch.envs.combination_lock
states: 12
actions: 3
slip: 0.05
seed: 0
