"""Plays environments that were written for Gymnasium, Gym, PettingZoo, RLlib or SB3."""
