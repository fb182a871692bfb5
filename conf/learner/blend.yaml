_target_: orl_torch.learners.Blend
pessimism: 0.3
