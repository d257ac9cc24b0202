"""Character classes, sentence boundaries and tokens."""
