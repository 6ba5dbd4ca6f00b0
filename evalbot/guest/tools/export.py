"""A session's transcript as a file that gives the same results under plain Python, or says where it does not."""

from __future__ import annotations

import ast
import builtins
import io
import keyword
import re
import symtable
import sys
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from inspect import CO_COROUTINE
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from evalbot.guest import evaluation, lexer
from evalbot.guest.compiler import Quietly, parse
from evalbot.guest.forbidden import Rejected
from evalbot.guest.tools.script import new_main
from evalbot.guest.whitelist import load
from evalbot.protocol.messages import Done, Script, Snippet

if TYPE_CHECKING:
    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward
    from evalbot.protocol.messages import Export

# Two lines, since Python would take a `coding:` comment on either of the first two as the file's encoding.
_HEADER = "# A Python session, saved from evalbot.\n# Results, and lines that had no effect, are comments."
_FILENAME = "<input-0>"
_QUOTED_LINES, _QUOTED_WIDTH = 20, 200  # of each result
_MAX_NOTES = 10  # on the page. The file has them all
_NOT_EXCEPTIONS = ("SystemExit", "KeyboardInterrupt", "GeneratorExit", "BaseException", "asyncio.exceptions.Cancelled")
# What is bound to differ: an object's address, and a warning's place and source line.
_INCIDENTAL = re.compile(r" at 0x[\da-fA-F]+|^<input-\d+>:\d+: \w*Warning: .*\n(  .*\n)?", re.MULTILINE)
# Its order changes with each start of Python, which trying the file here cannot show.
_SET_OF_STRINGS = re.compile(r"\{'[^'\n]*', '")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass
class Paragraph:
    """One entry's part of the file."""

    entry: SimpleNamespace  # as the request describes it
    code: str = ""
    left_out: str = ""  # code that becomes a comment
    is_guarded: bool = False  # whether its exception is expected
    notes: list[str] = field(default_factory=list)

    def text(self) -> str:
        entry = self.entry
        answers = ", ".join("the end of input" if answer is None else repr(answer) for answer in entry.answers)
        results = [entry.output, answers and f"Answers to input(): {answers}", _shown(entry), entry.error]
        comments = [self.left_out, *map(_abridged, filter(None, results)), *(f"Note: {note}" for note in self.notes)]
        return "\n".join(filter(None, [self.code, *map(_comment, comments)]))


def export(interpreter: Interpreter, request: Export) -> list[Outward]:
    writer = _Writer(interpreter, request)
    paragraphs = [writer.paragraph(SimpleNamespace(**entry)) for entry in request.entries]
    opening, closing = writer.opening(), writer.closing()
    notes = [f"it needs these files beside it: {', '.join(request.files)}"] if request.files else []
    if writer.needs_prelude:
        notes.append("it uses names from the server's prelude, which it does not hold")
    if any(paragraph.entry.answers for paragraph in paragraphs):
        notes.append("it calls input(), and needs the same answers, which are in its comments")
    if request.check and interpreter.settings.policy != "strict":  # the check runs code with no policy's guards
        _check(interpreter, writer, opening, paragraphs)
    else:
        notes.append("the server could not run it through, to compare its results")
    header = "\n".join([_HEADER, *(_comment(f"Note: {note}") for note in notes)])
    parts = [header, writer.opening(), *(paragraph.text() for paragraph in paragraphs), closing]
    notes += [f"{_title(each.entry.code)}: {note}" for each in paragraphs for note in each.notes]
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"the file has {len(notes) - _MAX_NOTES} more notes"]
    return [Script("\n\n".join(filter(None, parts)) + "\n", "\n".join(map(_printable, notes))), Done("ok")]


class _Writer:
    """Rewrites what only a prompt can run, and gathers what the top of the file then needs."""

    def __init__(self, interpreter: Interpreter, request: Export) -> None:
        self._interpreter, self._seed = interpreter, request.seed
        self._words = {word for entry in request.entries for word in re.findall(r"\.?\w+", str(entry["code"]))}
        self._futures: set[str] = set()
        self._imports: set[str] = set()
        self._setup: dict[str, None] = {}
        self._imported: set[str] = set()  # by the entries themselves, as `import` statements
        self._unshown_figures = self._has_shown_figures = False
        self.needs_prelude = False
        interpreter.auto_import.unbind()

    def paragraph(self, entry: SimpleNamespace) -> Paragraph:
        source = self._interpreter.read(Snippet(re.sub("\r\n?", "\n", entry.code))).strip("\n")
        paragraph = Paragraph(entry, left_out=source)
        if entry.status == "undone":
            return paragraph
        try:
            with Quietly():
                self._interpreter.compiler.compile_tree(parse(source), _FILENAME)  # which binds the modules it uses
        except (SyntaxError, Rejected):
            return paragraph
        tree = parse(source)
        kept = self._part_to_run(paragraph, source, tree)
        paragraph.left_out = source[len(kept) :].strip("\n")
        if kept.strip():
            try:
                paragraph.code = self._rewrite(paragraph, kept.rstrip("\n"))
            except SyntaxError as error:
                paragraph.left_out, paragraph.is_guarded = source, False
                paragraph.notes.append(f"this is left out, since a file cannot hold it ({error.msg})")
        if _SET_OF_STRINGS.search(entry.output + _shown(entry)):
            paragraph.notes.append("a set of strings has another order in each run of Python")
        self._note_imports(tree)
        self._note_figures(paragraph, tree)
        return paragraph

    def _part_to_run(self, paragraph: Paragraph, source: str, tree: ast.Module) -> str:
        entry = paragraph.entry
        if entry.status == "ok" and not entry.exited:
            return source
        kind = getattr(builtins, (entry.error or "").partition(":")[0], None)
        if entry.status == "rejected" or (isinstance(kind, type) and issubclass(kind, OSError)):
            # What the jail stopped must not happen on the student's own computer.
            line = (
                int(found[1]) if (found := re.search(r'File "<input-\d+>", line (\d+)', entry.traceback or "")) else 1
            )
            failed = [each for each in tree.body if each.end_lineno and each.end_lineno >= line] or tree.body
            first = min((_first_line(each) for each in failed), default=1)
            if failed and (hasattr(failed[0], "body") or sum(each.lineno == first for each in tree.body) > 1):
                paragraph.notes.append("this is left out from the statement that failed, with what that had done")
            return "".join(f"{text}\n" for text in source.split("\n")[: first - 1])
        acts = (ast.Call, ast.NamedExpr, ast.Await, ast.Import, ast.ImportFrom, ast.Delete)
        if len(tree.body) == 1 and not hasattr(tree.body[0], "body") and not _holds(tree, acts):
            return ""
        paragraph.is_guarded = True
        return source

    def _rewrite(self, paragraph: Paragraph, source: str) -> str:
        entry, tree, edits = paragraph.entry, parse(source), _Edits(source)
        with Quietly():
            awaits = compile(source, _FILENAME, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True).co_flags & CO_COROUTINE
        before = ""
        for node in _statements_of_scope(tree):
            if isinstance(node, ast.ImportFrom) and node.module == "__future__":
                self._futures.add(ast.unparse(node))
                edits.replace(node, node, "pass")
            elif isinstance(node, ast.Global):  # it means nothing here, and is an error after the name's first use
                edits.replace(node, node, "pass")
            elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*" and awaits:  # no function can hold it
                before += f"{ast.unparse(node)}\n"
                edits.replace(node, node, "pass")
            elif isinstance(node, ast.AnnAssign) and awaits:  # a function cannot annotate a global
                edits.replace(node, node.annotation, ast.unparse(node.target) if node.value else "pass")
        if _shown(entry) and tree.body and isinstance(last := tree.body[-1], ast.Expr):
            show = self._helper("from sys import displayhook", "show", "prints a value and sets _, as the prompt does")
            edits.surround(last, *((f"{show}((", "))") if isinstance(last.value, ast.Tuple) else (f"{show}(", ")")))
        if re.search(r"\d{1000}", f"{entry.output} {entry.value}"):
            self._set_up("sys", "set_int_max_str_digits", "0")
        code = edits.result()
        if awaits:
            code = before + self._awaited(code)
        return self.guarded(code, entry) if paragraph.is_guarded else "" if code == "pass" != source else code

    def guarded(self, code: str, entry: SimpleNamespace) -> str:
        kind = "BaseException" if entry.exited or (entry.error or "").startswith(_NOT_EXCEPTIONS) else "Exception"
        report = "pass" if entry.exited else self._helper("from traceback import print_exc", "print_exc") + "()"
        return f"try:\n{_indented(code)}\nexcept {kind}:  # the session went on after this\n    {report}"

    def _awaited(self, code: str) -> str:
        name, loop = self._unused("entry"), self._unused("loop")
        self._setup[f"{loop} = {self._helper('from asyncio import Runner', 'Runner')}()"] = None
        head, body = f"async def {name}():\n", _indented(code)
        table: Any = symtable.symtable(head + body, _FILENAME, "exec").get_children()[-1]
        names = sorted(each for each in table.get_locals() if each.isidentifier())
        return head + (f"    global {', '.join(names)}\n" if names else "") + f"{body}\n{loop}.run({name}())"

    def _unused(self, name: str) -> str:
        while name in self._words or keyword.iskeyword(name):
            name += "_"
        return name

    def _helper(self, statement: str, wanted: str, comment: str = "") -> str:
        """Import it under a name that no entry uses."""
        name = self._unused(wanted)
        alias = "" if statement.endswith(f" {name}") else f" as {name}"
        self._imports.add(statement + alias + (f"  # {comment}" if comment else ""))
        return name

    def _set_up(self, module: str, function: str, argument: str, wanted: str = "") -> None:
        self._setup[f"{self._helper(f'from {module} import {function}', wanted or function)}({argument})"] = None

    def _note_imports(self, tree: ast.Module) -> None:
        interpreter, automatic = self._interpreter, self._interpreter.auto_import
        for name, submodules in automatic.bound.items():
            module = automatic.modules[name]
            needed = {f"import {module} as {name}"} if module != name else {f"import {x}" for x in (name, *submodules)}
            self._imports |= needed - self._imported
        automatic.unbind()
        for node in tree.body:
            if isinstance(node, ast.Import):
                self._imported |= {f"import {ast.unparse(alias)}" for alias in node.names}
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        self.needs_prelude |= any(name in interpreter.namespace and name[:2] != "__" for name in names)
        for module in interpreter.settings.star_imports:
            members = vars(load(module))
            for name in names & members.keys() & interpreter.builtins.keys():
                if members[name] is interpreter.builtins[name]:
                    self._imports.add(f"from {module} import {name}")

    def _note_figures(self, paragraph: Paragraph, tree: ast.Module) -> None:
        names = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        if not paragraph.entry.figures:
            return
        if self._has_shown_figures and not self._unshown_figures and load("evalbot.guest.figures").only_labels(names):
            paragraph.notes.append("a file cannot change a figure after plt.show(), so move this above that")
        self._unshown_figures = "show" not in names
        self._has_shown_figures |= "show" in names

    def opening(self) -> str:
        if self._seed is not None and self._words & {"random", ".random"}:
            self._set_up("random", "seed", str(self._seed))
            if self._words & {"np", "numpy"} and self._interpreter.whitelist.allows("numpy"):
                self._set_up("numpy.random", "seed", str(self._seed), "seed_numpy")
        imports = sorted(self._imports, key=lambda statement: (statement.startswith("from"), statement))
        return "\n".join([*sorted(self._futures), *imports, *self._setup])

    def closing(self) -> str:
        return (
            self._helper("from matplotlib.pyplot import show", "show_figures") + "()" if self._unshown_figures else ""
        )


def _check(interpreter: Interpreter, writer: _Writer, opening: str, paragraphs: list[Paragraph]) -> None:
    """Run the file here, with none of a prompt's conveniences, and note each entry that gives something else."""
    namespace = new_main(interpreter)
    code = compile(opening, _FILENAME, "exec", dont_inherit=True)
    futures = code.co_flags & annotations.compiler_flag
    failures: list[BaseException | None] = []
    traceback = load("traceback")
    traceback.print_exc, real = lambda: failures.append(sys.exception()), traceback.print_exc  # type: ignore[attr-defined]
    exec(code, namespace)
    traceback.print_exc = real  # type: ignore[attr-defined]
    printed = io.StringIO()  # the same throughout, since a logger holds on to it
    for paragraph in paragraphs:
        if not paragraph.code:
            continue
        entry = paragraph.entry
        failures.clear()
        printed.truncate(printed.seek(0))
        evaluation.read_from("".join(f"{answer}\n" for answer in entry.answers if answer is not None))
        try:
            with redirect_stdout(printed), redirect_stderr(printed):
                exec(compile(paragraph.code, _FILENAME, "exec", futures, True), namespace)
        except MemoryError:
            raise
        except BaseException as error:
            paragraph.code = writer.guarded(paragraph.code, entry)
            paragraph.notes.append(f"this failed with {type(error).__name__} when the file was tried")
            continue
        expected = entry.output + _shown(entry)
        is_same = entry.abridged or _INCIDENTAL.sub("", printed.getvalue()) == _INCIDENTAL.sub("", expected)
        if not is_same or (paragraph.is_guarded and not entry.exited and not failures):
            paragraph.notes.append("this gave another result when the file was tried")


class _Edits:
    """Changes to source, at the places of its nodes. All else stays as it was typed."""

    def __init__(self, source: str) -> None:
        self._source = source.encode()
        self._line_starts = [0, *(match.end() for match in re.finditer(b"\n", self._source))]
        self._changes: list[tuple[int, int, str]] = []

    def _span(self, first: Any, last: Any) -> tuple[int, int]:
        starts = self._line_starts
        return starts[first.lineno - 1] + first.col_offset, starts[last.end_lineno - 1] + last.end_col_offset

    def replace(self, first: ast.AST, last: ast.AST, text: str) -> None:
        self._changes.append((*self._span(first, last), text))

    def surround(self, node: ast.AST, before: str, after: str) -> None:
        start, end = self._span(node, node)
        self._changes += [(start, start, before), (end, end, after)]

    def result(self) -> str:
        source = self._source
        for start, end, text in sorted(self._changes, reverse=True):
            source = source[:start] + text.encode() + source[end:]
        return source.decode()


def _shown(entry: SimpleNamespace) -> str:
    """What sys.displayhook prints for its value."""
    return "" if entry.value in (None, "None") else f"{entry.value}\n"


def _statements_of_scope(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (*_SCOPES, ast.expr)):
            yield child
            yield from _statements_of_scope(child)


def _first_line(statement: ast.stmt) -> int:
    return min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))


def _holds(tree: ast.AST, kinds: tuple[type, ...]) -> bool:
    return any(isinstance(node, kinds) for node in ast.walk(tree))


def _indented(code: str) -> str:
    """Lines that go on inside a string stay as they are."""
    text = "".join(text + "    " * (kind == "newline") for kind, text in lexer.tokens(code))
    return f"    {text}"


def _abridged(text: str) -> str:
    lines = [line if len(line) <= _QUOTED_WIDTH else line[:_QUOTED_WIDTH] + "..." for line in text.splitlines()]
    return "\n".join(lines if len(lines) <= _QUOTED_LINES else [*lines[: _QUOTED_LINES - 2], "...", lines[-1]])


def _title(code: str) -> str:
    first, *more = code.strip().splitlines() or [""]
    return first[:40] + "..." * (bool(more) or len(first) > 40)


def _printable(line: str) -> str:
    return "".join(each if each.isprintable() or each == "\t" else ascii(each)[1:-1] for each in line)


def _comment(text: str) -> str:
    return "\n".join(f"# {_printable(line)}".rstrip() for line in text.split("\n")) if text else ""
