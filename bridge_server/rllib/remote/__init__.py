"""Runners: Ray actors that serve simulators for a trainer in another process.

    trainer -> RemoteSampler -> Fleet -> Link --(Ray)--> Runner -> its own Listener, Hub and Sampler

A link sends Orders and gets a Report, over and over. Nothing else passes between the two sides.
"""
