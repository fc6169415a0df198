"""Which of a model's special tokens are markers, and which are noise."""

from ...parsers.dialects import candidates
from ...parsers.noise import SPECIAL_SHAPE, Noise
from ...parsers.tool_calls import WELL_KNOWN_CALLS, CallSyntax
from ...templates.profile import Profile
from .facts import Facts


def call_syntaxes(profile: Profile) -> tuple[CallSyntax, ...]:
    return (profile.calls,) if profile.calls else WELL_KNOWN_CALLS


def markers_of(profile: Profile, *, with_calls: bool) -> tuple[str, ...]:
    markers = [marker for dialect in candidates(profile.dialect) for marker in dialect.markers]
    if with_calls:
        markers += [marker for syntax in call_syntaxes(profile) for marker in syntax.markers]
    return tuple(dict.fromkeys(markers))


def noise_of(facts: Facts, *, with_calls: bool) -> Noise:
    """From the tokenizer's files, or else as far as the template shows."""
    profile, listed = facts.profile, facts.special_tokens
    markers = markers_of(profile, with_calls=with_calls)
    if listed is not None:
        special = set(listed.values())
    else:
        special = {*profile.frame_tokens, *filter(SPECIAL_SHAPE.fullmatch, profile.turn_ends)} - {"</s>"}
    spared = "\0".join(markers)
    tokens = frozenset(token for token in special if token and token not in spared)
    return Noise(tokens) if listed is not None else Noise(tokens, profile.turn_ends, True, markers)


def markers_are_ordinary(facts: Facts, noise: Noise) -> bool:
    """Whether they are known to survive `skip_special_tokens`."""
    return facts.special_tokens is not None and len(noise.tokens) == len(set(facts.special_tokens.values()))
