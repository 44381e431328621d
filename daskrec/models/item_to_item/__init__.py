"""Models that score an item by adding up weights from the items in a user's history."""
