"""Executor code that finds, describes and classifies DIEJOB's lists."""
