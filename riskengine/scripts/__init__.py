"""Payoffs that users write in a small subset of Python."""
