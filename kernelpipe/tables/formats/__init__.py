"""File formats: each module turns one format into batches, and knows nothing of column roles.

A new tabular format needs a module that yields `Cells`, as parquet.py does. source.py then has to
detect it (`_detect_format`) and split it into parts (`Source.parts` and the type `Part`).
"""
