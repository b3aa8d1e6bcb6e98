"""Example simulators. Name one as `sims.MODULE:CALLABLE`, from the root of the checkout."""
