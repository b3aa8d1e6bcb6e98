"""A server's HTTP ports: the live page with its metrics, and the one for RLlib's PolicyClient."""
