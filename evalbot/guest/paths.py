"""Keeps the host's folders out of what users see, such as a task's repr or a library's error."""

from __future__ import annotations

import sys
from importlib.machinery import SourceFileLoader

from evalbot.guest.whitelist import SCIENCE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType


def shorten_file_names() -> None:
    """From now on, a library's code says that it is from `asyncio/tasks.py`. Other modules may rely on full paths."""
    get_code = SourceFileLoader.get_code

    def get_code_with_short_name(loader: SourceFileLoader, name: str) -> CodeType | None:
        code, top = get_code(loader, name), (name or loader.name).partition(".")[0]
        if code and (top in sys.stdlib_module_names or top in SCIENCE or top == "evalbot"):
            depth = loader.name.count(".") + 1 + loader.path.endswith("/__init__.py")
            return _renamed(code, "/".join(loader.path.split("/")[-depth:]))
        return code

    SourceFileLoader.get_code = get_code_with_short_name  # type: ignore[method-assign, assignment]


def _renamed(code: CodeType, filename: str) -> CodeType:
    constants = [_renamed(each, filename) if type(each) is type(code) else each for each in code.co_consts]
    return code.replace(co_filename=filename, co_consts=tuple(constants))


def without_folders(text: str) -> str:
    """With the paths of libraries' files made relative."""
    for folder in sorted(sys.path, key=len, reverse=True):
        if folder.count("/") > 1:
            text = text.replace(folder + "/", "")
    return text
