"""Algorithms, written once against the backend protocol. None asks where it runs."""
