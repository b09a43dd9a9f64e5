"""The default model: unlike branches on resampled clips, each with its own classifier."""
