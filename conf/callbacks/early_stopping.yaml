early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: training/loss  # or training/held_out_loss
  min_delta: 0.0
  patience: 10
