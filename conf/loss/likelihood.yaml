{}  # the default loss of every model
