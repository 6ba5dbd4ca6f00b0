"""`evalbot jail`: whole programs, with limited rights and resources.

A run is a chain of five processes, each the parent of the next:

    front     the command that was typed. It passes signals on through a pipe, and may be killed at any moment
    keeper    the caller's rights, in a session of its own. It claims an id and the trees, and says how the run ended
    warden    root over the caller's and the jail's ids. It lends the trees, takes them back and writes the report
    init      process 1 of the run. It builds the view of the files, measures, and ends every other process
    command   hostile, once it has confined itself and started the program

Each answers its parent through a pipe that the program does not inherit.
"""
