"""What kernelpipe keeps on disk: datasets, Gram matrices and models."""
