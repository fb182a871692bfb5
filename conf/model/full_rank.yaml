_target_: orl_torch.experiment.anchoring.full_rank_model
hidden: 64
layers: 2
