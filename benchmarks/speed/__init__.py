"""The speed suite. Each module prints rows of one table, for a small and a 10x larger input."""
