"""Developer messages, and several or late system messages, for a template that would refuse or drop them."""

from ...templates.chat import SYSTEM_ROLES, Message, with_text
from ...templates.messages import text_of
from ...templates.profile import Profile
from ..jsonio import values_at


def mend_system_messages(messages: list[Message], profile: Profile, *, translated: bool) -> list[Message]:
    """A chat client has chosen its messages for this server. `translated` ones are the proxy's choice."""
    roles = list(values_at(messages, "role"))
    if "developer" not in roles and "system" not in roles[1:]:
        return messages
    if not profile.takes_developer:
        messages = [m | {"role": "system"} if m.get("role") == "developer" else m for m in messages]
    places = [place for place, message in enumerate(messages) if message.get("role") in SYSTEM_ROLES]
    if places == [0]:
        return messages
    takes_several, takes_late = profile.takes_several_systems, profile.takes_late_system
    if translated:
        takes_several &= profile.rendered
        takes_late &= profile.rendered and profile.places_late_system
    leading = next((count for count, place in enumerate(places) if count != place), len(places))
    first, rest = messages[:leading], messages[leading:]
    if leading > 1 and not takes_several:
        first = [first[0] | {"content": "\n\n".join(text_of(message.get("content")) for message in first)}]
    if len(places) > leading and not takes_late:
        rest = _folded(rest)
    return first + rest


def _folded(messages: list[Message]) -> list[Message]:
    """Each system message joins the user's message or the tool result before it.

    A turn of the user's inside a tool loop would make many templates drop that loop's thoughts.
    """
    folded: list[Message] = []
    additions: dict[int, list[str]] = {}
    early: list[str] = []  # between a call and its result
    for message in messages:
        if message.get("role") not in SYSTEM_ROLES:
            folded.append(message)
            if early and message.get("role") != "assistant":
                additions[len(folded) - 1], early = early, []
        elif folded[-1].get("role") != "assistant":
            additions.setdefault(len(folded) - 1, []).append(text_of(message.get("content")))
        else:
            early.append(text_of(message.get("content")))
        if early and message.get("role") == "assistant":  # it stood between two of the assistant's messages
            folded.insert(-1, {"role": "user", "content": "\n\n".join(early)})
            early = []
    if early:
        folded.append({"role": "user", "content": "\n\n".join(early)})
    for place, texts in additions.items():
        folded[place] = with_text(folded[place], "\n\n".join(texts), "\n\n")
    return folded
