_target_: orl_torch.envs.riverswim
states: 6
