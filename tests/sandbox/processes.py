"""Looking at a sandbox's processes from outside."""

import os
from pathlib import Path


def stat_of(pid):
    """The fields of /proc/PID/stat from the state on, or None if it is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None


def in_session(session):
    """The live processes in a process session, with each one's state letter."""
    stats = {int(name): stat_of(name) for name in os.listdir("/proc") if name.isdigit()}
    return {pid: stat[0] for pid, stat in stats.items() if stat and int(stat[3]) == session and stat[0] not in "ZX"}


def processes_of(box):
    return in_session(box._supervisor.base().origin.session)


def processes_in(session):
    """Its live process and its checkpoint."""
    return session._processes.live.process, session._processes.checkpoint.process


def base_pid(box):
    keeper = box._supervisor.base().origin.session
    return min(pid for pid in processes_of(box) if (stat := stat_of(pid)) and int(stat[1]) == keeper)


def family(pid):
    """A process and its descendants."""
    parents = {int(path.name): stat_of(path.name) for path in Path("/proc").glob("[0-9]*")}
    found = [pid]
    for member in found:
        found += [child for child, stat in parents.items() if stat and int(stat[1]) == member]
    return found


def pss_mb(pid):
    """The proportional memory of a process and its descendants."""
    total = 0
    for member in family(pid):
        try:
            lines = Path(f"/proc/{member}/smaps_rollup").read_text().splitlines()
        except (FileNotFoundError, ProcessLookupError):
            continue
        total += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return total / 1024
