"""Each kernel's formula and tile code, and the operator through which the solver sees them."""
