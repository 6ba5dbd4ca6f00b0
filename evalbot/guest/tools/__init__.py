"""Handlers that are imported only when first asked for: chat's tools, completion and definitions."""
