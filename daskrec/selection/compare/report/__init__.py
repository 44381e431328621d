"""A comparison, for the terminal and as an HTML page."""
