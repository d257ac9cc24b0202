"""Baseline implementations that factmill is compared with."""
