"""Finding the nearest center of each row."""
