_target_: orl_torch.learners.Robust
scale: 0.25
risk: 0.05
