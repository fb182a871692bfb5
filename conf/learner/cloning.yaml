_target_: orl_torch.learners.Cloning
