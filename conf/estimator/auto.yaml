_target_: null  # the default of orl.estimate
