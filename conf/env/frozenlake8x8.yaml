_target_: orl_torch.envs.gymnasium_table
name: FrozenLake8x8-v1
horizon: 200
