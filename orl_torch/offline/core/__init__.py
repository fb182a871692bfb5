"""What every other part shares: the task, the episodes and their folds, and the results."""
