"""Measurements, side by side with the peers. docs/performance.md says how to run them, and what they gave."""
