"""From data files to numeric rows. Each module imports only from those listed after it.

preprocessing.py fills, scales and one-hot encodes. opening.py (for training) and matching.py (for
scoring) choose the columns, and give a Reader (reading.py), which parses one batch at a time.
columns/ turns cells into numbers, categories and labels. formats/ turns files into cells.
"""
