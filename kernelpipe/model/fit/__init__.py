"""Fitting a model: from targets and options to each class pair's optimum."""
