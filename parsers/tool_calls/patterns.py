"""Regular expressions that can tell when the text ends too early to decide.

Each atom is a pair: what it matches, and the same with the text's end allowed at any point. All repetition is
bounded, so trying a pattern again as more text arrives costs a bounded time.
"""

import re
from collections.abc import Iterable
from functools import cached_property

from .syntax import PLACEHOLDER

Atoms = list[tuple[str, str]]

_VALUES = {
    "name": r"\w[\w.:/-]{0,127}",
    "id": r"[\w.:-]{1,128}",
    "index": r"\d{1,20}",
    "number": r"\d{1,20}",
    "key": r'[\w$@#.-][^<>"\n]{0,127}?',
    "word": r"\w[\w-]{0,63}",
}
# Models vary the whitespace in a form, and add some between two tags or after a bracket of JSON.
_JOINT = re.compile(r'\s+|(?<=[>\]])(?=<[/|｜\w]|[\[{])|(?<=[\[{])(?=["{])')
_NAMESPACE = re.compile(r"(?<=\W)\w+\.\Z")  # as in "functions.", which models sometimes leave out
_TAG = re.compile(r"<[^<>\s]+>|\[[A-Z_]+\]")
_MAX_MARKUP = 20  # words and signs
_TOKEN = re.compile(r"```\w*|[A-Za-z]{3,}|\S")


def run(expression: str) -> Atoms:
    """An expression whose every beginning matches it too, such as a repeated class."""
    return [(expression, rf"(?:{expression}|\Z)")]


def literal(text: str) -> Atoms:
    return [atom for character in text for atom in run(re.escape(character))]


def either(options: Iterable[Atoms]) -> Atoms:
    wholes, partials = zip(*map(_joined, options), strict=True)
    return [(f"(?:{'|'.join(wholes)})", f"(?:{'|'.join(partials)})")]


def optional(atoms: Atoms) -> Atoms:
    return either([atoms, []])


def repeated(atoms: Atoms, most: int, *, lazily: bool = False) -> Atoms:
    whole, partial = _joined(atoms)
    return [(f"(?:{whole}){{0,{most}}}{'?' * lazily}", f"(?:{partial}){{0,{most}}}")]


def capture(name: str, atoms: Atoms) -> Atoms:
    whole, partial = _joined(atoms)
    return [(f"(?P<{name}>{whole})", partial)]


def ahead(atoms: Atoms) -> Atoms:
    """What must follow, and is not taken. It ends a pattern."""
    whole, partial = _joined(atoms)
    return [(f"(?={whole})", partial)]


SPACE = run(r"[ \t\r\n]{0,256}+")
END = run(r"\Z")
NEVER = run("(?!)")
_QUOTES = run("[\"']{0,2}")


def form(text: str, *, captures: bool = False, types: Iterable[str] = ()) -> Atoms:
    """A form without its outer whitespace. With `captures`, the last of each placeholder is a group."""
    parts = PLACEHOLDER.split(text.strip())
    atoms: Atoms = []
    for i in range(0, len(parts), 2):
        fixed, placeholder = parts[i], "".join(parts[i + 1 : i + 2])
        namespace = _NAMESPACE.search(fixed) if placeholder == "name" else None
        for j, unit in enumerate(_JOINT.split(fixed[: namespace.start()] if namespace else fixed)):
            is_tag_after_placeholder = i and unit.startswith(("<", "["))
            atoms += (SPACE if j or is_tag_after_placeholder else []) + literal(unit)
        if placeholder == "type":
            unknown = [run(_VALUES["word"])] if fixed else []  # right after a key, it would eat the key
            value = either([*map(literal, sorted(types, key=len, reverse=True)), *unknown])
        elif placeholder == "key":
            is_enclosed = atoms and any(parts[i + 2 :])  # or else only a plain word passes for a key
            value = run(_VALUES["key"] if is_enclosed else r"[\w.-]{1,128}")
        elif placeholder:
            value = run(_VALUES[placeholder])
        else:
            break
        atoms += SPACE if fixed.endswith((">", "]", "[")) else []
        atoms += optional(literal(namespace[0])) if namespace else []
        atoms += capture(placeholder, value) if captures and placeholder not in parts[i + 3 :: 2] else value
    return atoms


def loose_form(text: str, *, captures: bool = False) -> Atoms:
    """A form as a model may write it: with spaces anywhere, other quotes or none, a tag twice, a word misspelt."""
    parts = PLACEHOLDER.split(text.strip())
    atoms: Atoms = []
    for i in range(0, len(parts), 2):
        fixed, placeholder = parts[i], "".join(parts[i + 1 : i + 2])
        fixed = _NAMESPACE.sub("", fixed) if placeholder == "name" else fixed
        tags = _TAG.findall(fixed)
        is_redundant = i > 0 and len(tags) > 1  # as in </arg_key><arg_value>, where either shows the key's end
        for words, tag in zip(_TAG.split(fixed), [*tags, ""], strict=True):
            atoms += loose_text(words)
            if tag:
                atoms += repeated(loose_text(tag), 2) if is_redundant else loose_text(tag) + optional(loose_text(tag))
        if placeholder:
            value = run(r"[\w$@#.-]{1,128}+" if placeholder == "key" else _VALUES.get(placeholder, _VALUES["word"]))
            is_group = captures and placeholder not in parts[i + 3 :: 2]
            atoms += SPACE + _QUOTES + (capture(placeholder, value) if is_group else value) + _QUOTES
    return atoms


def loose_text(text: str) -> Atoms:
    atoms: Atoms = []
    for token in _TOKEN.findall(text.replace(" name=", "=")):
        if token == "=":  # <parameter=city> and <parameter name="city"> are mixed up
            atoms += SPACE + optional(_loose_word("name") + SPACE) + run("[=:]{1,2}")
        elif token.startswith(("<", "```")) or text.strip() == token == "[":
            atoms += optional(SPACE + literal(token))
        elif token not in "\"'":
            atoms += SPACE + (_loose_word(token) if len(token) > 1 else literal(token))
    return atoms


def any_markup(words: Iterable[str], but: str = "") -> Atoms:
    """A short stretch that says nothing: these words and punctuation, without the characters of `but`."""
    word = either(map(literal, sorted(set(words)))) + run(r"(?![^\W_])")
    return repeated(either([run(rf"[^\w{{({but}]|_"), literal("()"), word]), _MAX_MARKUP, lazily=True)


def _loose_word(word: str) -> Atoms:
    """One slip of the pen leaves half of a word whole."""
    half = len(word) // 2
    first_half = literal(word[:half]) + run(rf"[^\W_]{{0,{len(word) - half + 1}}}")
    second_half = run(rf"[^\W_]{{0,{half + 1}}}") + literal(word[half:])
    return either([first_half, second_half, literal(word.upper())])


def lead(text: str) -> str:
    """The literal text that every match of a form begins with."""
    fixed, *rest = PLACEHOLDER.split(text.strip())
    return _JOINT.split(_NAMESPACE.sub("", fixed) if rest[:1] == ["name"] else fixed)[0]


class Pattern:
    """Compiled on first use, since most of the well-known syntaxes never come up."""

    def __init__(self, atoms: Atoms) -> None:
        self._atoms = atoms

    @cached_property
    def whole(self) -> re.Pattern[str]:
        return re.compile(_joined(self._atoms)[0])

    @cached_property
    def unfinished(self) -> re.Pattern[str]:
        """Matches where more text could change what `whole` finds."""
        ends_in_character = bool(self._atoms and re.fullmatch(r"\\\W|[^\\]", self._atoms[-1][0]))
        return re.compile(_joined(self._atoms[:-1] if ends_in_character else self._atoms)[1] + r"\Z")


def _joined(atoms: Atoms) -> tuple[str, str]:
    return "".join(whole for whole, _ in atoms), "".join(partial for _, partial in atoms)
