"""What crosses the wall, in bytes that are the same for any Python. The supervisor trusts none of what it decodes."""
