"""`evalbot jail`: runs a whole program with limited rights and resources.

A run is a chain of five processes, each the parent of the next:

    launcher  launcher.py  The command that the user typed. It forwards signals, and may be killed at any moment.
    monitor   monitor.py   Has the caller's rights and its own session, so it outlives the launcher. It locks a uid
                           and the --chown trees, and prints how the run ended.
    chown     monitor.py   Root, in a user namespace unless the caller is root. It chowns the trees to the run and
                           back, and writes the report.
    init      init.py      PID 1 of the run. It mounts the run's view, enforces the limits, and kills what is left.
    command   init.py      Drops its privileges, loads the seccomp filters, and executes the untrusted program.

The last three each send their parent an Outcome, through a pipe that the program does not inherit.
"""
