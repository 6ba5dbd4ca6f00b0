"""All that runs inside the jail. Untrusted: it imports only itself, kernel and wire."""
