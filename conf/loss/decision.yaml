_target_: orl_torch.Decision
temperature: null  # of the soft plan; null scales it to the task
likelihood: 0.0    # the weight of the negative log-likelihood
