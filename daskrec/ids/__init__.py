"""User and item ids: their types, their codes, and how given ids are matched with known ones."""
