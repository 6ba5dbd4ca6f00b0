"""The Python prompt in the browser, and the HTTP API."""
