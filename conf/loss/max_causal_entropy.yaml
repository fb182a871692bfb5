_target_: orl_torch.MaxCausalEntropy
reward:  # linear in the features if there are any, and else a table
  _target_: orl_torch.experiment.anchoring.reward_module
