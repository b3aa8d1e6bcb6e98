"""Keeps a demo or a test away from real robots."""

import os
import uuid


def variables() -> dict[str, str]:
    """DDS multicasts to the whole network unless told not to, and robots use domain 0."""
    return {
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_STATIC_PEERS": "",
        "ROS_DISCOVERY_SERVER": "",
        "ROS_DOMAIN_ID": str(1 + os.getpid() % 100),
    }


def namespace() -> str:
    """A robot on this machine may be in that domain too."""
    return f"/plant_{uuid.uuid4().hex[:8]}"
