"""The members of an object, in the model's own order as far as that stays cheap.

A rule stands for the set of keys that have been written, so any order takes a rule for every subset.
"""

from collections.abc import Collection, Mapping

from .rules import EMPTY, NEVER, Expression, Rules, choice, either, sequence

#: Up to so many keys come in any order, each once. In a larger object that goes for the required keys, and the
#: others may stand anywhere. More required keys than this keep the schema's order or the alphabet's.
MAX_UNORDERED = 4


def members(
    rules: Rules,
    declared: Mapping[str, Expression],
    required: Collection[str],
    other: Expression,
    separator: Expression,
) -> Expression:
    """One member at least. `other` is a member whose key is not declared."""
    counted = [key for key in declared if len(declared) <= MAX_UNORDERED or key in required]
    is_counted = set(counted)
    uncounted = rules.share(choice([*(declared[key] for key in declared if key not in is_counted), other]))
    separator = rules.share(separator)

    def step(options: list[Expression], may_end: bool) -> tuple[Expression, Expression]:
        """What may come next, without and with the separator."""
        ending = EMPTY if may_end else NEVER
        if uncounted == NEVER:
            following = rules.share(choice(options))
            return following, rules.share(either(ending, sequence(separator, following)))
        rest = rules.reserve()
        following = rules.share(choice([*options, sequence(uncounted, rest)]))
        return following, rules.define(rest, either(ending, sequence(separator, following)))

    if len(counted) > MAX_UNORDERED:
        orders = []
        for order in counted, sorted(counted, key=str.lower):  # some templates sort the keys
            following, rest = step([], may_end=True)
            for key in reversed(order):
                following, rest = step([sequence(declared[key], rest)], may_end=False)
            orders.append(following)
        return choice(orders)

    bits = {1 << index: key for index, key in enumerate(counted)}
    rests: dict[int, Expression] = {}
    for written in reversed(range(1 << len(counted))):
        missing = {bit: key for bit, key in bits.items() if not written & bit}
        options = [sequence(declared[key], rests[written | bit]) for bit, key in missing.items()]
        following, rests[written] = step(options, may_end=not any(key in required for key in missing.values()))
    return following
