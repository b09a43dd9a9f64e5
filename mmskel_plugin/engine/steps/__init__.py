"""Training and evaluation steps with static shapes, replayed as CUDA graphs."""
