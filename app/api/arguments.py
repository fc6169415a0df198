"""Notice when a call's arguments have ended, without parsing them again for each fragment."""

import re

_SIGNIFICANT = re.compile(r'\\.?|["{}]', re.S)


class ObjectEnd:
    """Follows the braces of a JSON object that arrives in fragments. It does not judge what is between them."""

    def __init__(self) -> None:
        self.reached = False
        self._depth = 0
        self._in_string = self._escaped = False

    def feed(self, text: str) -> None:
        if self.reached or not text:
            return
        start, self._escaped = 1 if self._escaped else 0, False
        for token in _SIGNIFICANT.findall(text, start):
            if token == '"':
                self._in_string = not self._in_string
            elif token == "\\":  # what it escapes is in the next fragment
                self._escaped = True
            elif token == "{" and not self._in_string:
                self._depth += 1
            elif token == "}" and not self._in_string:
                self._depth -= 1
                self.reached = self.reached or self._depth == 0
