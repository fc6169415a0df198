"""What a model's output says about a prompt that nobody has seen."""

from .dialects import Dialect, candidates
from .prompt import PromptState
from .splitter import Splitter


def lone_end_marker(output: str, dialect: Dialect | None = None) -> Dialect | None:
    """The dialect in which the output closes a thought that it has not opened. So the prompt had opened it."""
    for candidate in candidates(dialect):
        before, end, _ = output.partition(candidate.end)
        is_lone = end and not any(start in before for start in candidate.starts)
        if candidate.channels or not is_lone:
            continue
        splitter = Splitter(candidate, PromptState.OPEN, promote=False)
        splitter.feed(output)
        splitter.finish(complete=False)
        if not splitter.thinking:  # so not every marker was quoted
            return candidate
    return None
