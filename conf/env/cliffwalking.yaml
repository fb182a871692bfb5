_target_: orl_torch.envs.gymnasium_table
name: CliffWalking-v1
