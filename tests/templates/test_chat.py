"""A client's messages and tools can be read whatever their shape."""

import pytest

from thinkproxy.templates.chat import Function, function_of, items_of, string_at, type_of, with_text


@pytest.mark.parametrize("odd", [None, 5, "text", {}, {"function": "f", "text": 5}, {"function": {"name": 5}}])
def test_an_odd_shape_reads_as_nothing(odd):
    assert (function_of(odd), items_of(odd), string_at(odd, "text"), type_of(odd)) == (Function(), [], None, None)


def test_a_function_is_strict_only_if_it_says_true():
    given = {"name": "f", "arguments": {"a": 1}}
    assert function_of({"function": given | {"strict": True}}) == Function("f", {"a": 1}, is_strict=True)
    assert not function_of({"function": given | {"strict": "false"}}).is_strict


@pytest.mark.parametrize(
    ("content", "longer"), [("Hi", "Hi More"), (None, "More"), (["Hi"], ["Hi", {"type": "text", "text": "More"}])]
)
def test_added_text_keeps_unknown_fields_and_leaves_the_clients_message_alone(content, longer):
    message = {"role": "user", "content": content, "unknown": 1}
    before = repr(message)
    assert with_text(message, "More", " ") == {"role": "user", "content": longer, "unknown": 1}
    assert repr(message) == before
