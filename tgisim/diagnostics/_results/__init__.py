"""Results: their tables, sentences and files. `plot` gives a matplotlib figure."""
