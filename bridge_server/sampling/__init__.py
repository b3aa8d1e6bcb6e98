"""Answers the hub's lanes with a policy, and collects their steps for training."""
