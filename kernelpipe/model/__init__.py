"""A fitted model of any task: fitting it, and its scores, votes and probabilities."""
