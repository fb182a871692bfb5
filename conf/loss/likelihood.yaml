_target_: null  # the default loss of every model
