"""Every message between the supervisor and a jailed process. docs/architecture.md shows the order that they come in.

A list of names travels as one string, with a space between them, since an outward message is flat.
"""

from evalbot.protocol.frames import Inward, Outward

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import ClassVar


class HostError(Exception):
    """Raised by a host function to tell the guest something on purpose. The guest sees only its text."""


# Starting a sandbox. Before Start comes one byte, with the keeper's own socket attached.

LONGEST_TIME_LIMIT = 86_400
MAX_DESCRIPTORS = 60  # each may hold a socket's or a pipe's buffer, which the memory limit does not count
NO_SCRATCH, MOUNTED, BROKERED = 0, 1, 2


class Start(Inward):
    """The settings that the jail needs. Sizes are in bytes."""

    policy: str
    modules: list[str]  # those that this Python has
    required_modules: list[str]  # what they bring
    preload: list[str]
    auto_import: bool
    star_imports: list[str]
    prelude: str
    # Each has a name, a docstring, parameters (a name, a kind, a default and an annotation) and a return annotation.
    host_functions: list[tuple[str, str | None, list[tuple[str, int, str | None, str | None]] | None, str | None]]
    warm: bool
    time_limit: float
    cpu_limit: int
    memory_limit: int
    output_limit: int
    scratch_limit: int
    max_threads: int
    timezone: str


class Ready(Outward):
    without_namespaces: str | None  # the reason and the remedy
    without_landlock: str | None
    has_listener: bool
    scratch: int  # NO_SCRATCH, MOUNTED or BROKERED. The broker also runs for a scratch_limit of 0
    size: int  # of the base state's address space


class Unfit(Outward):
    """No jail can be built on this host."""

    reason: str


class BadSettings(Outward):
    reason: str


# Scratch folders, which the keeper makes. Each of these is one packet on its own socket.

WORKING_FOLDER = "/sandbox"
MAX_SCRATCH_INODES = 4096


class MakeScratch(Inward):
    """Its reply comes with descriptors of a mount namespace, its root and its working folder."""


class SealScratch(Inward):
    """Comes with the mount namespace whose files are to become read-only."""


class ScratchDone(Outward):
    error: str | None = None


LIBRARIES_ONLY = 0  # the broker's id for a folder that is empty and read-only


class AnswerCall(Inward):
    """Comes with the listener where the call waits, which is where the broker answers."""

    folder: int
    notification: bytes


class MeasureFolder(Inward):
    folder: int


class FolderUsage(Outward):
    size: int
    inodes: int


class DropFolder(Inward):
    """It has no reply, and the id is never used again."""

    folder: int


# Forking. These are single bytes, since descriptors and credentials are attached to them.

# The order to a parked state has these flags, and comes with the child's socket and output pipe. The base state also
# gets the root of the child's scratch folder.
KEEPABLE = 1  # the child may fork, with approval
PROBE = 2  # the child evaluates PROBE_CODE and sends its Done, to show that the state still works
WARM_UP = 4  # before that, it touches the pages that a request will need
BECOMES_STATE = 8  # its own children will have to enter other scratch folders
SCRATCH = 16  # the child waits for one more byte, and then asks the listener for its scratch folder
RESUME = 32  # the parent is a session's, and goes back to serving requests
LONG = 64  # the child's time limit is longer than the usual CPU limit
RESUMED = 128  # never sent: what the fork loop tells a parent that resumes
# The answer, on the child's socket.
FORKED = b"+"
FORK_FAILED = b"0"  # from the state itself


def cpu_limit(usual: int, order: int) -> int:
    """A child's RLIMIT_CPU. A session's process runs many lines."""
    return usual + (LONGEST_TIME_LIMIT if order & LONG else usual if order & KEEPABLE else 0)


PROBE_CODE, PROBE_VALUE = "[1, 'a'].count(1) * 100 + 1", "101"


class Park(Inward):
    """Orders to fork come next."""


# What a child may send while it works on any request.

# The guest draws figures to fit, and the supervisor refuses more. Chat services have limits of the same order.
MAX_IMAGES, MAX_IMAGE_BYTES, MAX_IMAGE_SIDE = 4, 2_000_000, 4096


class Image(Outward):
    png: bytes
    waits: bool = False  # for ImageTaken, so that what is printed next comes after it


class ImageTaken(Inward):
    pass


class Output(Outward):
    """In place of the pipe, where it must be clear which of many rows printed."""

    text: bytes


class InputCall(Outward):
    prompt: str


class InputAnswer(Inward):
    line: str | None  # None is the end of input


class HostCall(Outward):
    name: str
    arguments: bytes  # a list and a dict, encoded by data.py
    number: int = 0  # if not 0, the call goes on in the background, and is answered to a HostPoll


class HostPoll(Outward):
    """Gets the answer of any background call that ends within a moment, or else one with the number 0."""

    number: int  # of a call that the guest is waiting for


class HostAnswer(Inward):
    value: bytes = b""
    error: str | None = None
    number: int = 0


class Done(Outward):
    """Ends every request. The fields are those of Result."""

    status: str
    value: str | None = None
    type: str | None = None
    error: str | None = None
    traceback: str | None = None
    truncated: bool = False
    indent: int | None = None
    block: str | None = None
    read_as: str | None = None
    data_error: str | None = None
    exit_code: int | None = None
    exited: bool = False
    data: bytes | str | int | float | None = None  # a short scalar as it is, and anything else encoded by data.py


# Requests.


class Request(Inward):
    """`handler` names the function under evalbot.guest that answers it.

    If it succeeds, a message of the kind `reply` comes before Done, and the caller finds that in Result.data.
    """

    if TYPE_CHECKING:
        handler: ClassVar[str]
        reply: ClassVar[type[Outward] | None]
    reply = None


class Snippet(Request):
    """Code as somebody typed it."""

    code: str
    repair: bool = False  # put back what a phone or a chat client took out
    escaped_newlines: bool = False  # \n outside a string is a line break


class Evaluate(Snippet):
    handler = "evaluation.evaluate"
    wants_data: bool = False
    inputs: bytes | None = None
    stdin: str = ""
    preview_iterators: bool = False  # show an iterator's first items, which consumes them
    wants_files: bool = False
    transcript: bool = False  # show each statement's value or error, as Python's prompt does


class RunLine(Snippet):
    """A line of a session. Only this may end as `incomplete`."""

    handler = "evaluation.run_line"
    wants_data: bool = False
    inputs: bytes | None = None
    stdin: str = ""  # read before the caller is asked for input
    whole: bool = False  # a cell, which runs or fails as it is
    wants_files: bool = True


class Seed(Request):
    """Before a session's first line, so that another session can draw the same random numbers."""

    handler = "evaluation.seed_session"
    value: int


class RunScript(Request):
    handler = "tools.script.run_script"
    arguments: list[str]  # of the `python` command
    wants_files: bool = True


class Script(Outward):
    text: str
    notes: str  # a line for each way in which it may not give the session's results


class Export(Request):
    """A session's transcript as a file for plain Python."""

    handler, reply = "tools.export.export", Script
    entries: list[dict[str, object]]  # as the web's openapi.yaml describes an Entry
    seed: int | None
    files: list[str]  # that were put in the session's folder
    check: bool  # run the file, and compare


class ShowType(Snippet):
    handler = "evaluation.show_type"
    signatures: bool = False  # show a function's in place of its type


class ManualPlace(Outward):
    path: str | None  # under docs.python.org, such as 3.14/library/re.html#re.sub


class ShowDoc(Snippet):
    handler, reply = "tools.documentation.show_doc", ManualPlace


class Timing(Outward):
    sides: int
    seconds: float  # for one loop, in the best round
    loops: int
    rounds: int


class TimeSnippet(Snippet):
    """Times one side of `SETUP ;;; A ;; B`. Each side has a process of its own, so neither sees the other's effects."""

    handler, reply = "tools.timing.time_snippet", Timing
    side: int = 0
    seconds: float = 1.0  # after which no further round is started


class CheckProperty(Snippet):
    handler = "tools.quickcheck.check_property"


class Names(Outward):
    names: str


class Complete(Snippet):
    handler, reply = "tools.completion.complete", Names


# Files, which go in before a request and come out after it.

MAX_FILES = 1000  # each way
FILE_PART_BYTES = 1 << 20


def is_inner_path(path: object) -> bool:
    """Whether this names a file beneath a folder, in its plainest spelling."""
    if type(path) is not str or len(path) > 1024 or "\0" in path or path.encode(errors="replace").decode() != path:
        return False
    return all(part not in ("", ".", "..") for part in path.split("/"))


class PutFile(Request):
    handler = "files.put"
    path: str
    offset: int
    content: bytes


class FilePart(Outward):
    path: str
    content: bytes


class CollectFiles(Request):
    handler = "files.collect"
    flush: bool  # files that are still open


# Programs, which are compiled once and run many times.


class Bytecode(Outward):
    program: bytes  # never opened outside the jail, only handed back
    can_share: bool  # whether its rows may share a process
    calls_host: bool


class Compile(Snippet):
    handler, reply = "evaluation.compile_program", Bytecode


class RunProgram(Request):
    handler = "evaluation.run_program"
    program: bytes
    inputs: bytes | None = None
    wants_data: bool = True
    wants_files: bool = True


class LastRow(Outward):
    """The row whose Done comes next has changed something that outlives it, so no further row runs."""


class RowValues(Outward):
    """The Done that comes next stands for several rows, which printed nothing and gave short scalars."""

    values: bytes  # a msgpack array


class RunRows(Request):
    """Gets a Done for each row, and the child does not wait in between."""

    handler = "rows.run_rows"
    program: bytes
    rows: list[bytes]
    in_bulk: bool  # whether RowValues may be sent
    wants_data: bool = True


# Definitions.

MAX_NAMES_LENGTH = 1 << 20  # characters in one list of names. A longer one is sent as None


class Inspected(Outward):
    code: str  # as it is to be stored
    binds: str
    deletes: str


class Inspect(Snippet):
    """Reads a definition, and runs nothing."""

    handler, reply = "tools.definitions.inspect", Inspected


class Defined(Outward):
    bound: str | None
    absent: str | None  # names that were deleted, or that the code spells out but did not bind
    seconds: float
    values: str = ""  # a line `name = value` for each plain value that may have come from the clock or entropy
    varies: str = ""  # names whose values came from those, and are not in `values`
    hiding: str = ""  # all the names in the namespace that hide a module


class Define(Request):
    handler, reply = "tools.definitions.define", Defined
    code: str
    number: int
    seed: int
    checked: bool  # refuse it if it changes a builtin or a module
    varying: list[str]  # the `varies` of earlier entries
    max_values: int  # characters


class Progress(Outward):
    """Goes to the caller as it comes, so it is known even if the child then hangs or crashes."""


class EntryStarted(Progress):
    """The time limit starts afresh."""

    index: int


class EntriesFinished(Progress):
    """Every entry that was started has run."""


class EntriesLoaded(Outward):
    bound: str | None  # a line for each entry that was edited by hand
    present: str | None  # all the names in the namespace
    hiding: str = ""  # those of them that hide a module


class LoadEntries(Request):
    handler, reply = "tools.definitions.load_entries", EntriesLoaded
    entries: list[tuple[str, int, int | None, bool, str]]  # code, line, seed, whether it was edited by hand, values
    limits: list[float]  # for each entry, the seconds that it may spend computing or asleep
    drop: list[str]  # names to delete first
    filename: str
    seconds: float  # after which no further entry is started
    wants_names: bool


class FindBindings(Request):
    """The names that an entry would bind, although it does not load."""

    handler, reply = "tools.definitions.find_bindings", Names
    text: str


class FindUsers(Request):
    """The names whose values use this one."""

    handler, reply = "tools.definitions.find_users", Names
    name: str


class FindUsed(Snippet):
    """Which of these global names the code may look up, be it through a function."""

    handler, reply = "tools.definitions.find_used", Names
    names: str = ""


class Checksums(Outward):
    checksums: str  # `name:checksum` for each name whose value is plain data


class ChecksumValues(Request):
    handler, reply = "tools.definitions.checksum_values", Checksums
    names: list[str]
