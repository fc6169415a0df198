"""Ask what a grammar allows: in plain Python, or of xgrammar or llama.cpp in a process of their own."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from support import real_server
from support.rigs import llama
from thinkproxy.app.commands.gbnf import Matcher, holds


class Interpreter(Matcher):
    def sample(self, random, words):
        """A text that the grammar allows. Where it can, it often goes on with one of `words`."""
        while True:
            stacks, text, due = self.start, "", ""
            while len(text) < 1500:
                options = sorted(stacks)
                if not due and () in stacks and (len(stacks) == 1 or random.random() < 0.5):
                    return text
                if not due and random.random() < 0.3:
                    due = random.choice(words)
                tops = [stack[0] for stack in options if stack]
                if due and any(holds(top, due[0]) for top in tops):
                    character, due = due[0], due[1:]
                elif not tops:
                    return text
                else:
                    character, due = self._pick(random, [stack for stack in options if stack])
                text += character
                stacks = self.after(stacks, character)

    def _pick(self, random, stacks):
        """A character, and the rest of its literal."""
        stack = random.choice(stacks)
        if stack[0][0] == "character":
            end = next((index for index, item in enumerate(stack) if item[0] != "character"), len(stack))
            return stack[0][1], "".join(item[1] for item in stack[1:end])
        _, is_negated, spans = stack[0]
        pool = [*'ab1 <>/"\\\n&é東'] + ([] if is_negated else [chr(random.randint(*span)) for span in spans])
        return random.choice([character for character in pool if holds(stack[0], character)]), ""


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
