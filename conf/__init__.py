"""Typed settings, and the YAML files bundled with factmill."""
