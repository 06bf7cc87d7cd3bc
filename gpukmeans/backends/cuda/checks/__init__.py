"""Checking each kernel before its first use."""
