"""Compiled code that computes tiles of the Gram matrix, and their products with coefficients.

It vectorises across rows, not features: one instruction advances many kernel entries.

- A *line* is one SIMD vector of 256 bytes. Its 64 float32 or 32 float64 numbers are its *lanes*.
- A *panel* holds that many rows, transposed: each row takes a lane, and each feature takes a line.
  Line 0 holds the rows' norms. Looping over the features of one other row y, against the panel's
  lines, gives K(x, y) for every x in the panel at once.
- An *overlap* is what a feature that both rows have contributes to an entry. For a dot product it
  is xₖ·yₖ. The *norm form* of a distance is norm(x) + norm(y) − 2 Σ overlap(xₖ, yₖ), which skips
  zeros but can cancel. The *direct form* sums the differences, such as (xₖ − yₖ)², instead.

A panel must fit the L1 cache, so not every feature gets a line. layout.py decides which do,
split_rows.py stores the rows to match, and overlaps.py sums the overlaps of the other features.
entries.py has each kernel's formula, panels.py loops over it, and rounding.py bounds its error.
"""
