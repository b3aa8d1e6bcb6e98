"""Simulators as Gymnasium and PettingZoo environments, for any trainer."""
