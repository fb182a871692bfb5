_target_: orl_torch.learners.FittedQ
pessimism: 0.3
