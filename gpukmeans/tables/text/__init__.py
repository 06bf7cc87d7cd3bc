"""Numbers, amounts, dates and times as people write them."""
