_target_: orl_torch.ValueAware
weight: 1.0
