"""One package for each framework: its hooks in, neutral events out."""
