_target_: null  # with log=, cautious, or plugin in any model but the pooled table; with env=, none.
                # With observations, blend
