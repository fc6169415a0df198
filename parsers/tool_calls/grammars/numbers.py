"""Numbers within bounds, digit by digit."""

import math
from fractions import Fraction

from .rules import EMPTY, NEVER, Expression, Rules, choice, either, literal, optional, sequence
from .schemas import Branch

_DIGIT = "[0-9]"
_MAX_DIGITS = 40  # on each side of the point, so that a model cannot count for ever
_DECIMALS = 20  # of a number that has bounds: as many as a double is printed with


def number(rules: Rules, branch: Branch) -> Expression:
    decimals = _DECIMALS if branch.type == "number" else 0
    low, high = _lowest(branch, "minimum", 1, decimals), -_lowest(branch, "maximum", -1, decimals)
    if low > high or low == -high == -_largest(decimals):
        return _unbounded(rules, has_fraction=bool(decimals))
    negative = sequence('"-"', _positive(rules, max(-high, 1), -low, decimals))
    return either(_positive(rules, max(low, 0), high, decimals), negative)


def _unbounded(rules: Rules, *, has_fraction: bool) -> Expression:
    whole = sequence(optional('"-"'), either('"0"', sequence("[1-9]", rules.repeat(_DIGIT, 0, _MAX_DIGITS - 1))))
    if not has_fraction:
        return whole
    exponent = optional("[eE]", optional('("+" | "-")'), optional("[0-2]"), rules.repeat(_DIGIT, 1, 2))
    return sequence(rules.share(whole), optional('"."', rules.repeat(_DIGIT, 1, _MAX_DIGITS)), exponent)


def _largest(decimals: int) -> int:
    return int("9" * (_MAX_DIGITS + decimals))


def _lowest(branch: Branch, keyword: str, sign: int, decimals: int) -> int:
    """The lowest allowed value of `sign` times the number, in units of its last decimal."""
    lowest, exclusive = -_largest(decimals), "exclusive" + keyword.title()
    for name in keyword, exclusive:
        is_exclusive = name == exclusive or any(branch.all(exclusive, bool))  # a flag, in draft 4
        for bound in branch.all(name, int, float):
            if abs(bound) < 10**_MAX_DIGITS:
                units = sign * Fraction(str(bound)) * 10**decimals
                lowest = max(lowest, math.floor(units) + 1 if is_exclusive else math.ceil(units))
    return lowest


def _positive(rules: Rules, low: int, high: int, decimals: int) -> Expression:
    """Both are in units of the last decimal, and `low` is not negative."""
    plain = _between(rules, low, high, decimals)
    if not decimals:
        return plain
    # A model that begins 1e-5 must not be cut off at 1. What is no valid number by itself does not lead to an exponent.
    one = 10**decimals
    first, last = max(low, one), min(high, 10 * one - 1)
    below = [power for power in range(1, _MAX_DIGITS) if first >= low * 10**power]
    above = [power for power in range(_MAX_DIGITS) if last * 10**power <= high]
    exponents = (
        sequence(sign, optional('"0"'), _between(rules, powers[0], powers[-1], 0))
        for sign, powers in (('"-"', below), (optional('"+"'), above))
        if powers
    )
    return either(plain, sequence(_between(rules, first, last, decimals), "[eE]", rules.share(choice(exponents))))


def _between(rules: Rules, low: int, high: int, decimals: int) -> Expression:
    if low > high:
        return NEVER
    first, last = (str(bound).zfill(decimals + 1) for bound in (low, high))
    if len(first) == len(last):
        return _digits(rules, first, last, decimals)
    options = [_digits(rules, first, "9" * len(first), decimals)]
    shortest, longest = len(first) + 1, len(last)
    if last.strip("9"):
        options.append(_digits(rules, "1".ljust(len(last), "0"), last, decimals))
        longest -= 1
    if shortest <= longest:
        whole = rules.repeat(_DIGIT, shortest - decimals - 1, longest - decimals - 1)
        options.append(sequence("[1-9]", whole, _fraction(rules, decimals)))
    return choice(options)


def _digits(rules: Rules, low: str, high: str, decimals: int) -> Expression:
    """What is left of a number whose remaining digits lie between two rows of one length."""
    if not low:
        return EMPTY
    whole, may_be_zero = len(low) - decimals, not low.strip("0")
    if may_be_zero and not high.strip("9"):
        if whole < 0:
            return rules.repeat(_DIGIT, 0, len(low))
        return sequence(rules.repeat(_DIGIT, whole, whole), _fraction(rules, decimals))
    zeros, nines = "0" * (len(low) - 1), "9" * (len(low) - 1)
    if low[0] == high[0]:
        spans = [(literal(low[0]), low[1:], high[1:])]
    else:
        spans = [(literal(low[0]), low[1:], nines), (literal(high[0]), zeros, high[1:])]
        if int(high[0]) - int(low[0]) > 1:
            spans.append((f"[{int(low[0]) + 1}-{int(high[0]) - 1}]", zeros, nines))
    rest = choice(sequence(digit, rules.share(_digits(rules, start, end, decimals))) for digit, start, end in spans)
    rest = sequence('"."' if whole == 0 else EMPTY, rest)
    return optional(rest) if whole <= 0 and may_be_zero else rest


def _fraction(rules: Rules, decimals: int) -> Expression:
    return rules.share(optional('"."', rules.repeat(_DIGIT, 1, decimals))) if decimals else EMPTY
