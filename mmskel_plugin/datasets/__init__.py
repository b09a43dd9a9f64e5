"""The store, the annotation pickle, and the registered dataset and transforms."""
