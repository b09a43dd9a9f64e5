"""From a frame model's scores to spans, events and metrics. It does not import PyTorch."""
