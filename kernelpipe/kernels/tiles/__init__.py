"""The compiled code that computes kernel entries, and the bounds on its rounding."""
