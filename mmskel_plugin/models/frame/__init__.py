"""The frame model: a causal network that scores every time step of an uncut recording."""
