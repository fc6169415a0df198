"""What can go wrong with a template."""


class SourceError(Exception):
    """A template cannot be found, read or compiled. The message is for the operator."""


class RenderError(Exception):
    """A template refused or failed on a conversation. The message may quote that conversation."""


class RunawayError(RenderError):
    """A template used too much time or memory."""
