"""Models in forms that need no kernelpipe: a LIBSVM file, and a scikit-learn estimator."""
