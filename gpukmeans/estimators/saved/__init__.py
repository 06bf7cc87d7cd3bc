"""The file formats of checkpoints and of saved models, which docs/saved-models.md describes."""
