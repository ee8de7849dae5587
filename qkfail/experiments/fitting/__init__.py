"""From a user's files to a model, and from a model to predictions and pictures."""
