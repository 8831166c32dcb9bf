"""A fitted classifier, and the fitting of its class pairs."""
