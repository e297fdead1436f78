"""Curves, surfaces, dividends, fixings and shocks."""
