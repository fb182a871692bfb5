_target_: orl_torch.learners.Spibb
threshold: 10
