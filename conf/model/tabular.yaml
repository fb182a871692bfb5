_target_: orl_torch.TabularModel
unvisited: pooled  # pooled, uniform or zero
per_step: false
