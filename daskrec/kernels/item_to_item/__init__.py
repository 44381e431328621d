"""The maths of item-to-item models: counts of what is bought together, and the weights that follow from them."""
