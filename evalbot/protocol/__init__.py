"""What crosses the jail's wall. Both sides import it, and the supervisor trusts none of what it decodes."""
