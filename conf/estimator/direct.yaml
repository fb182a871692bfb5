_target_: orl_torch.estimators.Direct
