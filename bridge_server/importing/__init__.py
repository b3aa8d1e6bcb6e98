"""Turns RLlib's own PPO checkpoints into ours, with no Ray and without running their pickles."""
