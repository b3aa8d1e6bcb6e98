"""For scripts that were written for RLlib's PolicyClient."""
