"""Ask what a grammar allows: in plain Python, or of xgrammar or llama.cpp in a process of their own."""

import ast
import contextlib
import functools
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from support import real_server
from support.rigs import llama

_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\[[^\]]*\]|\{[\d,]+\}|[\w]+|[()|*]')
_CHARACTER = r"\\u....|\\U........|\\.|."


class Interpreter:
    """A rule is a list of options, an option a tuple of items, and an item a name, a text, a class or a repeat."""

    def __init__(self, grammar):
        lines = (line.partition(" ::= ") for line in grammar.split("\n") if line)
        self._sources = {name: body for name, _, body in lines}
        self._options = functools.cache(lambda name: self._parse(iter(_TOKEN.findall(self._sources[name]))))
        self._expand = functools.cache(self._expand)

    def accepts(self, text):
        stacks = self._expand((("name", "root"),))
        for character in text:
            moved = (stack[1:] for stack in stacks if stack and _holds(stack[0], character))
            stacks = {expanded for stack in moved for expanded in self._expand(stack)}
        return () in stacks

    def sample(self, random, words):
        """A text that the grammar allows. Where it can, it often goes on with one of `words`."""
        while True:
            stacks, text, due = self._expand((("name", "root"),)), "", ""
            while len(text) < 1500:
                options = sorted(stacks)
                if not due and () in stacks and (len(stacks) == 1 or random.random() < 0.5):
                    return text
                if not due and random.random() < 0.3:
                    due = random.choice(words)
                tops = [stack[0] for stack in options if stack]
                if due and any(_holds(top, due[0]) for top in tops):
                    character, due = due[0], due[1:]
                elif not tops:
                    return text
                else:
                    character, due = self._pick(random, [stack for stack in options if stack])
                text += character
                moved = (stack[1:] for stack in stacks if stack and _holds(stack[0], character))
                stacks = {expanded for stack in moved for expanded in self._expand(stack)}

    def _pick(self, random, stacks):
        """A character, and the rest of its literal."""
        stack = random.choice(stacks)
        if stack[0][0] == "character":
            end = next((index for index, item in enumerate(stack) if item[0] != "character"), len(stack))
            return stack[0][1], "".join(item[1] for item in stack[1:end])
        _, is_negated, spans = stack[0]
        pool = [*'ab1 <>/"\\\n&é東'] + ([] if is_negated else [chr(random.randint(*span)) for span in spans])
        return random.choice([character for character in pool if _holds(stack[0], character)]), ""

    def _expand(self, stack):
        if not stack or stack[0][0] in ("character", "class"):
            return frozenset([stack])
        match stack[0]:
            case ("name", name):
                options = self._options(name)
            case ("group", options):
                pass
            case ("repeat", item, least, most):
                again = ("repeat", item, max(least - 1, 0), most - 1 if most > 0 else most)
                options = [(item, again)] * (most != 0) + [()] * (least == 0)
        return frozenset(expanded for option in options for expanded in self._expand(option + stack[1:]))

    def _parse(self, tokens):
        options = [[]]
        for token in tokens:
            items = options[-1]
            if token == ")":
                break
            if token == "|":
                options.append([])
            elif token == "(":
                items.append(("group", self._parse(tokens)))
            elif token[0] == '"':
                items += [("character", character) for character in ast.literal_eval(token)]
            elif token[0] == "[":
                spans = re.findall(f"({_CHARACTER})(?:-({_CHARACTER}))?", token[1:-1].removeprefix("^"))
                items.append(("class", token[1] == "^", tuple((_point(a), _point(b or a)) for a, b in spans)))
            elif token[0] in "{*":
                counts = ("0," if token == "*" else token[1:-1]).split(",")
                items.append(("repeat", items.pop(), int(counts[0]), int(counts[-1] or -1)))
            else:
                items.append(("name", token))
        return tuple(map(tuple, options))


def _point(spelled):
    return ord(ast.literal_eval(f'"{spelled}"'))


def _holds(item, character):
    if item[0] == "character":
        return item[1] == character
    return item[1] != any(low <= ord(character) <= high for low, high in item[2])


@contextlib.contextmanager
def engine(name):
    """Yields a function of a `Grammar` and texts, which gives the texts that the grammar allows."""
    if name == "python":
        yield lambda grammar, texts: list(filter(Interpreter(grammar.text).accepts, texts))
        return
    script = str(Path(__file__).with_name("grammar_engines.py"))
    with tempfile.TemporaryDirectory() as folder:
        if name == "xgrammar":
            command = [real_server("vllm/bin/python"), "-P", script]
        else:
            command = [sys.executable, "-P", script, real_server("llama/lib/libllama.so"), _vocabulary(folder)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

            def allowed(grammar, texts):
                sent = grammar.structural_tag if name == "xgrammar" else grammar.text
                print(json.dumps([sent, list(texts)]), file=child.stdin, flush=True)
                reply = json.loads(child.stdout.readline())
                assert isinstance(reply, list), f"{name} refuses the grammar: {reply}"
                return reply

            yield allowed


def _vocabulary(folder):
    llama.write_model(path := Path(folder, "bytes.gguf"), {"cue": "x"})
    return str(path)
