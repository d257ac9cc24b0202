"""DIEJOB's linear classifiers."""
