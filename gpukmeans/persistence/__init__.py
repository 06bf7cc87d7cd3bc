"""Saved models, checkpoints and pickles."""
