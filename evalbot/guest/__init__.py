"""What runs behind the walls, beside user code. Untrusted: nothing here is a boundary."""
