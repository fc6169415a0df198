"""Run the splitter on strings, chosen or random."""

import itertools

from thinkproxy.parsers import Kind, Piece, PromptState, Splitter
from thinkproxy.parsers.dialects import FAMILIES, THINK
from thinkproxy.parsers.markers import MAX_BLANK, search_for
from thinkproxy.parsers.provisional import MAX_DEFERRED

OPEN, CLOSED, UNDECIDED = PromptState
NAMED = {family.name: family.dialect for family in FAMILIES}


def fields(pieces):
    reasoning = answer = ""
    for piece in pieces:
        if piece.kind is Kind.RETRACTION:
            assert reasoning.endswith(piece.text)
            reasoning = reasoning.removesuffix(piece.text)
        reasoning += piece.text * (piece.kind is Kind.REASONING)
        answer += piece.text * (piece.kind is Kind.ANSWER)
    return reasoning, answer


def split(deltas, dialect=THINK, state=OPEN, complete=True, **options):
    splitter = Splitter(dialect, state, **options)
    return fields([piece for delta in deltas for piece in splitter.feed(delta)] + splitter.finish(complete=complete))


def random_cut(rng, text):
    places = sorted(rng.sample(range(len(text) + 1), min(len(text), rng.randrange(8))))
    return [text[a:b] for a, b in itertools.pairwise([0, *places, len(text)])]


def random_output(rng, dialect):
    atoms = [*dialect.markers, *(marker[: len(marker) // 2] for marker in dialect.markers)]
    atoms += [*dialect.bare_starts, '"', '"']
    atoms += ["`", "`", "``", " ", "\n", "\n\n", "{", "思", "\u2028"] * 2 + [
        " " * (MAX_BLANK - 1),
        "." * 60,
        "." * MAX_DEFERRED,
    ]
    return "".join(rng.choice(atoms) if rng.random() < 0.7 else f"{i}§" for i in range(rng.randrange(14)))


def pass_plain(splitter, text):
    """As the fast path does. It gives what the text went by as, or None if it has to be fed."""
    if not text or splitter.notable is None or search_for(splitter.notable)(text):
        return None
    splitter.passed(text)
    return Kind.REASONING if splitter.thinking else Kind.ANSWER


def assert_shortcut_changes_nothing(plain, hurried, deltas):
    for delta in deltas:
        kind = pass_plain(hurried, delta)
        assert ([Piece(kind, delta)] if kind else hurried.feed(delta)) == plain.feed(delta), deltas
    assert hurried.finish() == plain.finish(), deltas
