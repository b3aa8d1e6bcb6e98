"""Which policy acts for an agent, and its conversions between a simulator and a model."""
