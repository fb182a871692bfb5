"""What an estimator needs fitted: the behavior policy, action values and density ratios."""
