"""Finding the table in a grid of text: what is above it, its header, and what is below it."""
