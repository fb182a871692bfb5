checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  monitor: training/loss  # or training/held_out_loss
  save_top_k: 1
