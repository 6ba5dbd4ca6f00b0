"""The names of the whitelist, which the jail enforces and the web page also needs."""

STANDARD = (
    *("math", "cmath", "decimal", "fractions", "statistics", "random", "secrets", "numbers", "colorsys"),
    *("itertools", "functools", "operator", "collections", "collections.abc", "heapq", "bisect", "array"),
    *("copy", "graphlib", "weakref", "queue"),
    *("string", "re", "textwrap", "unicodedata", "difflib", "pprint", "reprlib"),
    *("keyword", "fnmatch", "shlex", "io", "json", "csv", "tomllib", "html", "base64", "binascii", "struct"),
    *("codecs", "hashlib", "hmac", "zlib", "uuid", "datetime", "time", "calendar", "zoneinfo", "ipaddress"),
    *("urllib.parse", "dataclasses", "enum", "typing", "types", "abc", "contextlib", "contextvars", "ast"),
    *("asyncio", "warnings", "__future__"),
)
ALIASES = {"np": "numpy", "sp": "sympy", "plt": "matplotlib.pyplot"}
