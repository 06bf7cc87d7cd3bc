"""What sets each cluster apart from all rows, in the table's own units."""
