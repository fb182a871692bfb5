_target_: orl_torch.envs.gridworld
height: 4
width: 4
slip: 0.2
pictures: false  # whether each state has an image as its features
