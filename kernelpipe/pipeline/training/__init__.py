"""Fits on prepared rows: the one that is stored, and those of folds, searches and pilots."""
