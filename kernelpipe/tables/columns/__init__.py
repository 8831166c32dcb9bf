"""A table's columns, in any file format: their roles, kinds, values and statistics."""
