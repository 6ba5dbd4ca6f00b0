"""The kernel's walls: seccomp, Landlock, namespaces and privileges. Shared by the evaluator and the command jail."""
