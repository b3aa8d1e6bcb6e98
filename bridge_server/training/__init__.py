"""The Trainer, and the serving of a trained policy."""
