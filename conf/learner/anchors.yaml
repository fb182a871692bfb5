_target_: orl_torch.learners.Anchors
pessimism: 0.3
anchors: 32
hidden: 64
passes: 20
