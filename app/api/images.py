"""Images in tool results: shown to a model that can see, and replaced by a note for one that cannot."""

import re

from ...templates.chat import Message, as_parts, items_of, text_part, type_of
from ...templates.messages import text_of
from ..errors import ApiError
from ..jsonio import values_at

_NOTE = "[An image was left out here, because this model takes only text.]"
_TAKES_NONE = re.compile(
    r"is not a multimodal model|At most 0 image"  # vLLM
    r"|only supports text input"  # SGLang
    r"|Unknown modality|Unknown image model type"  # trtllm-serve
    r"|(image|vision|multimodal) inputs? (is|are) not supported"  # llama-server
    r"|does not support (image input|images|vision|multimodal)",
    re.I,
)


def says_text_only(error: ApiError) -> bool:
    return bool(_TAKES_NONE.search(error.message))


def has_result_images(messages: list[Message]) -> bool:
    return list in map(type, values_at(messages, "content")) and any(map(_images_in_result, messages))


def with_notes(messages: list[Message]) -> list[Message]:
    def noted(content: object) -> str:
        return text_of([text_part(_NOTE) if _is_image(part) else part for part in items_of(content)])

    return [m | {"content": noted(m["content"])} if _images_in_result(m) else m for m in messages]


def after_results(messages: list[Message]) -> list[Message]:
    """Most templates take only text in a tool message, so its images follow the last result as the user's."""
    shown: list[Message] = []
    waiting: list[object] = []
    for message in messages:
        if images := _images_in_result(message):
            waiting += images
            message = message | {"content": text_of(message["content"])}
        elif waiting and message["role"] == "user":
            message, waiting = message | {"content": waiting + as_parts(message["content"])}, []
        elif waiting and message["role"] != "tool":
            shown.append({"role": "user", "content": waiting})
            waiting = []
        shown.append(message)
    return [*shown, {"role": "user", "content": waiting}] if waiting else shown


def _images_in_result(message: Message) -> list[object]:
    return list(filter(_is_image, items_of(message.get("content")))) if message.get("role") == "tool" else []


def _is_image(part: object) -> bool:
    return type_of(part) == "image_url"
