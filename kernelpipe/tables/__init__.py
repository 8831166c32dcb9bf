"""Data files: reading them, scaling their columns, holding rows out, writing predictions."""
