_target_: orl_torch.AnchorModel
features:
  _target_: orl_torch.MLP
  anchors: 16
