"""Images in tool results: shown to a model that can see, and replaced by a note for one that cannot."""

import re
from typing import Any

from ...templates.messages import text_of
from ..errors import ApiError
from ..jsonio import Json, dig, values_at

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


def has_result_images(messages: list[Json]) -> bool:
    return list in map(type, values_at(messages, "content")) and any(map(_images_in_result, messages))


def with_notes(messages: list[Json]) -> list[Json]:
    def noted(parts: list[Any]) -> str:
        return text_of([{"type": "text", "text": _NOTE} if _is_image(part) else part for part in parts])

    return [m | {"content": noted(m["content"])} if _images_in_result(m) else m for m in messages]


def after_results(messages: list[Json]) -> list[Json]:
    """Most templates take only text in a tool message, so its images follow the last result as the user's."""
    shown: list[Json] = []
    waiting: list[Json] = []
    for message in messages:
        if images := _images_in_result(message):
            waiting += images
            message = message | {"content": text_of(message["content"])}
        elif waiting and message["role"] == "user":
            said = message["content"]
            parts = said if isinstance(said, list) else [{"type": "text", "text": said}]
            message, waiting = message | {"content": waiting + parts}, []
        elif waiting and message["role"] != "tool":
            shown.append({"role": "user", "content": waiting})
            waiting = []
        shown.append(message)
    return [*shown, {"role": "user", "content": waiting}] if waiting else shown


def _images_in_result(message: Json) -> list[Json]:
    content = message.get("content")
    return list(filter(_is_image, content)) if message.get("role") == "tool" and isinstance(content, list) else []


def _is_image(part: Any) -> bool:
    return bool(dig(part, "type") == "image_url")
