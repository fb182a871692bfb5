_target_: null  # as fit.optimizer says
