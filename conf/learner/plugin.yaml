_target_: orl_torch.learners.Plugin  # plans in the run's own model
