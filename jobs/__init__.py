"""Job entry points. Each job reads tables, transforms them and writes tables."""
