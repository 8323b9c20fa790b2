"""The results of this package, one to a file."""
