"""Schemas, errors, logging and array functions that every layer uses."""
