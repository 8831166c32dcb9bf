"""What a table's columns are and hold: their roles, kinds, values and statistics."""
