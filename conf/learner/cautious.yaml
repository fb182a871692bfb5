_target_: orl_torch.learners.Cautious
pessimism: 1.0
