"""From result tables to figures. Nothing is computed here. Each module serves one kind of result."""
