"""Threads, interrupts, limits, warnings and errors."""
