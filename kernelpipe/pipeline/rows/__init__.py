"""From the user's files to rows that are ready to fit: parse, hold out, preprocess."""
