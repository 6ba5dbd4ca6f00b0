"""All that builds a wall: seccomp, Landlock, namespaces, rlimits, the keeper and the fork loop. Trusted."""
