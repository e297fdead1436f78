"""Prices, Greeks, scenario P&L and risk figures."""
