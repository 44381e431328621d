"""Lazy tables that the workers compute and write: lists, and the synthetic log."""
