"""Pretrained models and other downloaded resources."""
