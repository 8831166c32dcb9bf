"""Fitting prepared rows: the stored model, cross-validation, grid search and pilot fits."""
