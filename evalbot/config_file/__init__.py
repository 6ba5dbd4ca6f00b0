"""Reads YAML into the Structs of evalbot.config."""
