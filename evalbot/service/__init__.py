"""What a long-running process needs: config, logging, scheduling, back-off, metrics and the daemon."""
