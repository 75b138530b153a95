"""Faults against a three-broker cluster under load, and an audit of every origin."""
