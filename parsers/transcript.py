"""Text kept as it streams by."""


class Transcript:
    """A list of tokens would take ten times the memory, in each of thousands of streams."""

    __slots__ = ("data", "size")

    def __init__(self, text: str = "") -> None:
        self.data = bytearray(text, "utf-8", "surrogatepass")
        self.size = len(text)

    def add(self, text: str) -> None:
        self.data += text.encode("utf-8", "surrogatepass")
        self.size += len(text)

    def __bool__(self) -> bool:
        return self.size > 0

    def __str__(self) -> str:
        return self.data.decode("utf-8", "surrogatepass")
