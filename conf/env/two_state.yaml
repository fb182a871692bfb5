_target_: orl_torch.envs.two_state
seed: 100
