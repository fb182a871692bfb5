_target_: orl_torch.TabularModel
unvisited: zero
per_step: true
