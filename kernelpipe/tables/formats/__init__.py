"""File formats: each module turns one format into batches, and knows nothing of column roles."""
