_target_: orl_torch.envs.gymnasium_table
name: FrozenLake-v1
