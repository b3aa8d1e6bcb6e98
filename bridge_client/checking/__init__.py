"""Examines a simulator for the faults that keep a policy from learning. See `check`."""

from bridge_client.checking.client import check
from bridge_client.checking.client import open_client as open_client
from bridge_client.checking.report import Finding, Report

__all__ = ["Finding", "Report", "check"]
