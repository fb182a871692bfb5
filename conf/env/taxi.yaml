_target_: orl_torch.envs.gymnasium_table
name: Taxi-v4
horizon: 200
