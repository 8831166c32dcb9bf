"""The kernel operator's interface, and one module for each kind of operator."""
