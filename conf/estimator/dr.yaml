_target_: orl_torch.estimators.DoublyRobust
