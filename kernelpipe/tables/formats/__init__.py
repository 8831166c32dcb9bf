"""Data files as batches of cells: CSV, Parquet and svmlight."""
