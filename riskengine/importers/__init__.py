"""Brokers' and vendors' files, turned into portfolios and market folders."""
