"""Which modules code may import, which need no import, and which are loaded ahead. A module brings its submodules."""

# All that the strict policy allows.
STRICT = (
    *("math", "cmath", "decimal", "fractions", "statistics", "random", "secrets", "numbers", "colorsys"),
    *("itertools", "functools", "operator", "collections", "collections.abc", "heapq", "bisect", "array"),
    *("copy", "graphlib", "weakref", "queue"),
    *("string", "re", "textwrap", "unicodedata", "difflib", "pprint", "reprlib"),
    *("keyword", "fnmatch", "shlex", "io", "json", "csv", "tomllib", "html", "base64", "binascii", "struct"),
    *("codecs", "hashlib", "hmac", "zlib", "uuid", "datetime", "time", "calendar", "zoneinfo", "ipaddress"),
    *("urllib.parse", "dataclasses", "enum", "typing", "types", "abc", "contextlib", "contextvars", "ast"),
    *("asyncio", "warnings", "__future__"),
)
# Each makes every fork dearer. They bring os, inspect, logging, threading and others with them.
PRELOADED = STRICT

# These need no import under the other policies.
AUTOMATIC = (
    *STRICT,
    *("sys", "os", "builtins", "platform", "sysconfig", "errno", "gc", "atexit", "signal", "locale", "gettext"),
    *("pathlib", "glob", "shutil", "tempfile", "stat", "filecmp", "fileinput", "linecache", "mmap", "mimetypes"),
    *("posixpath", "ntpath", "gzip", "bz2", "lzma", "zipfile", "tarfile", "sqlite3", "dbm", "shelve"),
    *("pickle", "pickletools", "copyreg", "marshal", "configparser", "plistlib", "xml", "email", "http", "quopri"),
    *("inspect", "dis", "opcode", "tokenize", "symtable", "traceback", "importlib", "pkgutil", "pydoc"),
    *("unittest", "doctest", "timeit", "cProfile", "pstats", "tracemalloc", "logging", "argparse", "getopt"),
    *("threading", "concurrent.futures", "sched"),
    # Submodules that their packages leave unloaded, for a script that is saved from the web page to import.
    *("html.parser", "importlib.util", "logging.handlers", "unittest.mock", "xml.etree.ElementTree"),
)
ALIASES = {"np": "numpy", "pd": "pandas", "sp": "sympy", "plt": "matplotlib.pyplot"}

# The default whitelist. The rest of it is seldom used, acts when imported, or has a name that suits a variable.
ALLOWED = (
    *AUTOMATIC,
    *("__main__", "_thread", "bdb", "cmd", "code", "codeop", "compileall", "concurrent"),
    *("encodings", "faulthandler", "fcntl", "genericpath", "getpass", "grp", "mailbox", "modulefinder", "netrc"),
    *("optparse", "pdb", "posix", "profile", "pwd", "py_compile", "pyclbr", "pydoc_data", "pyexpat", "resource"),
    *("rlcompleter", "runpy", "select", "selectors", "site", "stringprep", "tabnanny", "this", "token", "trace"),
    *("nturl2path", "urllib", "wave", "wsgiref", "zipapp", "zipimport"),
    # Only some of the supported Pythons have these.
    *("aifc", "annotationlib", "audioop", "cgi", "cgitb", "chunk", "compression", "crypt", "distutils", "imghdr"),
    *("imp", "lib2to3", "mailcap", "pipes", "profiling", "sndhdr", "sre_compile", "sre_constants", "sre_parse"),
    *("sunau", "uu", "xdrlib"),
)

NO_PROCESSES = "no other process can be started here"
# Why the others are left out. These also override a listed package.
REASONS = {
    "it gives access to native memory": ("ctypes",),
    NO_PROCESSES: (
        *("subprocess", "multiprocessing", "pty", "venv", "ensurepip", "profiling.sampling"),
        *("concurrent.futures.process", "concurrent.futures.ProcessPoolExecutor"),
    ),
    "there is no network here": (
        *("socket", "ssl", "socketserver", "http.client", "http.server", "urllib.request", "urllib.robotparser"),
        *("wsgiref.simple_server", "xmlrpc", "ftplib", "imaplib", "poplib", "smtplib", "smtpd", "nntplib"),
        *("telnetlib", "asyncore", "asynchat", "nis", "syslog"),
    ),
    "there is no screen or terminal here": (
        *("tkinter", "turtle", "turtledemo", "idlelib", "curses", "readline", "termios", "tty", "webbrowser"),
        "antigravity",
    ),
    "it is for another system, or for devices that are not here": (
        *("nt", "msvcrt", "msilib", "winreg", "winsound", "ossaudiodev", "spwd"),
    ),
}


def automatic(policy: str, added: list[str], required: list[str]) -> tuple[str, ...]:
    """Of what the added modules require, only those with an alias need no import."""
    aliased = {module.partition(".")[0] for module in ALIASES.values()}
    return (*(STRICT if policy == "strict" else AUTOMATIC), *added, *sorted(aliased.intersection(required)))
