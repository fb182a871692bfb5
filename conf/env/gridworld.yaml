_target_: orl_torch.envs.gridworld
height: 4
width: 4
slip: 0.2
