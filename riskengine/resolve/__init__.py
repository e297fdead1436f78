"""Joins a portfolio's rows to the market and to scenarios."""
