"""Executor code that builds DocDS's sentences and documents."""
