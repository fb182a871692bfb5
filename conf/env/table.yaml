_target_: orl_torch.envs.from_table
path: ???
start: []   # the labels of the first states; all that are not terminal if empty
