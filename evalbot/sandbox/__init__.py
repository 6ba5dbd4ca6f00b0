"""The supervisor and the public API. Trusted: it never parses or runs user code."""
