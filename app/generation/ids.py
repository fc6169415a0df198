import os
import re

_OWN = re.compile("[a-z]+_[0-9a-f]{24}")


def new_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


def is_own_id(text: str) -> bool:
    """Whether `new_id` may have made it."""
    return bool(_OWN.fullmatch(text))
