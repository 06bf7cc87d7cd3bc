"""The file format behind `save` and `load`. docs/saved-models.md describes it."""
