"""YAML as people type it. A value is read as it was meant, or refused with the fix."""

import re
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NoReturn, Self

import yaml

from oneshot_fl.errors import UserError
from oneshot_fl.store.text import decode

MAX_BYTES, MAX_DEPTH, MAX_REPEATED = 5_000_000, 50, 100_000
_TAG = "tag:yaml.org,2002:"
_WORD = r"[\w.-]+"
_DECIMAL_COMMAS = re.compile(r"^\[\s*\d+,\d+(,\s+\d+,\d+)+\s*\]$|(?<![\w.])(0|[1-9]\d*),0\d")
_HIDDEN = re.compile(r"(?<=:) +(#(\d[\w.-]*|[0-9a-fA-F]{6}|[0-9a-fA-F]{3}))(?!\S)")
_HINTS = {  # by what the line with a syntax error holds
    r"\t": "Use spaces, not tabs.",
    r'"[^"]*\\': "Put text with a backslash in single quotes.",
    r"[\u2018-\u201f]": "Use straight quotes.",
    rf"^\s*(- )?{_WORD}:[^\s/]": "Put a space after each colon.",
    rf"^\s*(- )?{_WORD}\s*=": "Write `key: value`, not `key = value`.",
    r"^(<{7}|={7}|>{7})": "Resolve Git's merge conflict.",
    r"\xa0": "Type a plain space in place of the no-break one.",
    r"^```": "Remove the lines of ``` that came with the text.",
    r"^\s*//": "Start a comment with `#`.",
    r"^---": "Remove the `---`, or give each part as a file of its own.",
}


class _AsTyped:
    """A number that is still its own text where a name is wanted, as `007` and `1.10` are."""

    text: str

    def typed_as(self, text: str) -> Self:
        self.text = text
        return self

    def __str__(self) -> str:
        return self.text


class _Integer(_AsTyped, int):
    pass


class _Real(_AsTyped, float):
    pass


class _RefusedError(yaml.MarkedYAMLError):
    """Valid YAML that cannot have been meant."""


def _refuse(mark: Any, problem: str) -> NoReturn:
    raise _RefusedError(problem=problem, problem_mark=mark)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


class _Loader(yaml.SafeLoader):
    """Keys are always text. So are `no`, `on`, `1:30` and dates, until a setting asks for more.

    A YAML 1.2 parser would refuse `{seed:[1,2]}`, and read `{a:, b:}` with colons in its keys.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.text, self.depth, self.repeated = text, 0, 0
        self.extents: dict[yaml.Node, tuple[int, int]] = {}
        """Of each finished node, its size and its height with all aliases written out."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()
        self._check_depth(1, event.start_mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        assert node
        if isinstance(event, yaml.AliasEvent):
            self._check_alias(node, event)
            return node
        if isinstance(node, yaml.MappingNode):
            self._check_mapping(node)
        elif isinstance(node, yaml.SequenceNode) and node.flow_style:
            self._check_commas(node)
        extents = [self.extents[child] for child in _children(node)]
        size = 1 + len(node.value) // 100 + sum(size for size, _ in extents)
        self.extents[node] = size, 1 + max((height for _, height in extents), default=0)
        return node

    def _between(self, start: yaml.Mark, end: yaml.Mark) -> str:
        return self.text[start.index : end.index]

    def _check_depth(self, height: int, mark: Any) -> None:
        if self.depth + height > MAX_DEPTH:
            _refuse(
                mark, f"it is nested more than {MAX_DEPTH} levels deep, and no key lies so deep"
            )

    def _check_alias(self, node: yaml.Node, alias: yaml.AliasEvent) -> None:
        mark = alias.start_mark
        if node not in self.extents:
            _refuse(mark, f"`*{alias.anchor}` is inside its own anchor, and never ends. Remove it")
        size, height = self.extents[node]
        self._check_depth(height, mark)
        self.repeated += size
        if self.repeated > MAX_REPEATED:
            _refuse(mark, f"its aliases repeat more than {MAX_REPEATED:,} values. Use fewer")

    def _check_commas(self, node: yaml.SequenceNode) -> None:
        typed = self._between(node.start_mark, node.end_mark)
        if re.fullmatch(r"\[[\d\s,.]*\]", typed) and _DECIMAL_COMMAS.search(typed):
            _refuse(
                node.start_mark,
                f"each comma in `{typed:.60}` ends a number. Write numbers like 0.05 and 10000, "
                "and put a space after each comma between them",
            )

    def _check_mapping(self, node: yaml.MappingNode) -> None:
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                _refuse(key.start_mark, "a key is a list or a mapping. Use single braces")
            if re.search(r"^\xa0|:\xa0", key.value):
                _refuse(key.start_mark, "it has a no-break space. Type a plain one in its place")
            if value.value == "" and (hidden := _HIDDEN.match(self.text, value.end_mark.index)):
                _refuse(
                    key.start_mark,
                    f"`#` starts a comment, so `{key.value}` has no value. Write "
                    f"`'{hidden[1]}'` in quotes, another value, or `null`",
                )
            if key.value in seen:
                _refuse(key.start_mark, f"`{key.value}` is given twice; keep one")
            if key.value != "<<":
                seen.add(key.value)
                key.tag = f"{_TAG}str"
        if node.flow_style:
            self._check_colons(node)

    def _check_colons(self, node: yaml.MappingNode) -> None:
        """In braces, YAML takes whatever lacks a colon and a space for a key that is `null`."""
        pairs = node.value
        bare = [
            index
            for index, (key, value) in enumerate(pairs)
            if value.value == "" and ":" not in self._between(key.end_mark, value.end_mark)
        ]
        bundles = sum(isinstance(value, yaml.MappingNode) for _, value in pairs)
        for index in bare:
            word, mark = pairs[index][0].value, pairs[index][0].start_mark
            if joined := re.fullmatch(rf"({_WORD})\s*[:= ]\s*(.+)", word):
                _refuse(mark, f"`{word}` has no colon and space. Write `{joined[1]}: {joined[2]}`")
            if bundles and bundles + len(bare) == len(pairs):
                continue  # an empty bundle among others, as in `{base, frozen: {freeze: 0.25}}`
            if not index or not isinstance(pairs[index - 1][1], yaml.ScalarNode):
                _refuse(mark, f"`{word}` has no value. Write `{word}: VALUE`, or a list in `[ ]`")
            rest = takewhile(bare.__contains__, range(index, len(pairs)))
            key, first = (part.value for part in pairs[index - 1])
            items = ", ".join([first, *(pairs[each][0].value for each in islice(rest, 20))])
            _refuse(
                mark,
                f"the comma ends `{key}` at {first}. For a list, write `{key}: [{items}]`"
                + ". Numbers are written like 0.05 and 10000" * word[:1].isdigit(),
            )


def _number(loader: _Loader, node: yaml.ScalarNode) -> int | float:
    digits = node.value.replace("_", "")
    if node.tag == f"{_TAG}float":
        return _Real(re.sub(r"(?i)\.(?=inf|nan)", "", digits)).typed_as(node.value)
    base = 0 if re.match("[-+]?0[xb]", digits) else 10
    return _Integer(digits, base).typed_as(node.value)


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?([0-9][0-9_]{0,99}|0x[0-9a-fA-F]{1,99}|0b[01]{1,99})",
    "float": r"[-+]?(([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?|\.(?i:inf|nan))",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.add_constructor(f"{_TAG}int", _number)
_Loader.add_constructor(f"{_TAG}float", _number)


def parse_yaml(text: str, origin: str) -> Any:
    """`origin` names the file or the flag in an error."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        raise UserError(_explained(error, text, origin)) from None
    except yaml.YAMLError:
        raise UserError(f"{origin} holds control characters. Save it as UTF-8 text.") from None
    except (ValueError, KeyError, AttributeError):
        raise UserError(
            f"{origin} has a value that does not fit its `!!` tag. Remove it."
        ) from None


def _explained(error: yaml.MarkedYAMLError, text: str, origin: str) -> str:
    number = error.problem_mark.line if error.problem_mark else 0
    lines = text.splitlines()
    place = f"{origin}, line {number + 1}" if "\n" in text else origin
    if isinstance(error, _RefusedError):
        return f"{place} is refused: {error.problem}."
    near = reversed(lines[max(0, number - 1) : number + 1])
    hints = [hint for line in near for sign, hint in _HINTS.items() if re.search(sign, line[:999])]
    fix = hints[0] if hints else "Check the indentation, brackets and quotes there and just above."
    problem = ", ".join(filter(None, [error.context, error.problem]))
    return f"{place} is not valid YAML: {problem}. {fix}"


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise UserError(f"{path} has more than {MAX_BYTES:,} bytes. Is it a config file?")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    content = parse_yaml(decode(path, raw)[0], str(path))
    if not isinstance(content, dict | None):
        raise UserError(
            f"{path} must hold `key: value` lines, such as `run: [mine]`, with a space after "
            "each colon."
        )
    return content or {}
