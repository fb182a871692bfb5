_target_: orl_torch.experiment.anchoring.anchor_model
anchors: null  # the true ones, or as many as the features need
