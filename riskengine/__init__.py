"""Batch risk for equity options and convertible bonds, on GPUs or CPUs."""

__version__ = "0.1.0"
