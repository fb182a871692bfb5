_target_: orl_torch.learners.LowerConfidenceBound
scale: 0.5
risk: 0.05
