"""Choosing models and their settings: compare, backtest and tune."""
