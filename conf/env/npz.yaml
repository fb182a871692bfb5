_target_: orl_torch.envs.from_npz
path: ???
