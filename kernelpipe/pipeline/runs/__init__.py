"""A run's stages, and the folder in which runs are kept, compared, promoted and pruned."""
