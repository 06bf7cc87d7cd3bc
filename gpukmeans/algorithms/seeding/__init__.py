"""Choosing the starting centers."""
