"""What a child prints as it loads definitions. Output outlives a kill, so it tells which entry hung or crashed."""

STARTED = "\x02"  # an entry
FINISHED = "\x03"  # the batch
