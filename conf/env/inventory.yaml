_target_: orl_torch.envs.inventory
horizon: 20
