"""Converting sources, labels and splits into a data set, and inspecting the result."""
