"""Runs xgrammar, or with the paths of libllama and a model, llama.cpp. Each gets a text one byte to a token.

Reads lines of [grammar, texts], and answers each with the texts that are allowed, or with the engine's refusal.
"""

import ctypes
import json
import sys


def xgrammar_engine():
    import xgrammar

    stop = b"\xff\xff"  # no text, since xgrammar also takes a stop token whose text completes the grammar
    vocabulary = xgrammar.TokenizerInfo([stop, *(bytes([byte]) for byte in range(1, 256))], stop_token_ids=[0])
    compiler = xgrammar.GrammarCompiler(vocabulary, max_threads=1)

    def allowed(tag, texts):
        compiled = compiler.compile_structural_tag(tag)
        return [text for text in texts if all(map(xgrammar.GrammarMatcher(compiled).accept_token, [*text.encode(), 0]))]

    return allowed


class Candidate(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int32), ("logit", ctypes.c_float), ("p", ctypes.c_float))


class Candidates(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.POINTER(Candidate)),
        ("size", ctypes.c_size_t),
        ("selected", ctypes.c_int64),
        ("sorted", ctypes.c_bool),
    )


class Opaque(ctypes.Structure):
    _fields_ = (("room", ctypes.c_int64 * 64),)


class Pointer(ctypes.c_void_p):
    """A subclass stays a pointer when it is returned."""


def llama_engine(library, model):
    llama = ctypes.CDLL(library)
    llama.ggml_backend_load_all_from_path(library.replace("lib/libllama.so", "bin").encode())
    llama.llama_model_default_params.restype = Opaque
    for function in "model_load_from_file", "model_get_vocab", "sampler_init_grammar":
        getattr(llama, f"llama_{function}").restype = Pointer
    loaded = llama.llama_model_load_from_file(model.encode(), llama.llama_model_default_params())
    vocabulary = llama.llama_model_get_vocab(loaded)
    end, first_byte = 2, 3

    def accepts(sampler, token):
        candidate = Candidate(token)
        llama.llama_sampler_apply(sampler, ctypes.byref(Candidates(ctypes.pointer(candidate), 1, -1)))
        if candidate.logit == 0 and token != end:
            llama.llama_sampler_accept(sampler, token)
        return candidate.logit == 0

    def allowed(grammar, texts):
        found = []
        for text in texts:
            if not (sampler := llama.llama_sampler_init_grammar(vocabulary, grammar.encode(), b"root")):
                raise RuntimeError("it cannot be parsed")
            if all(accepts(sampler, token) for token in [*(first_byte + byte for byte in text.encode()), end]):
                found.append(text)
            llama.llama_sampler_free(sampler)
        return found

    return allowed


if __name__ == "__main__":
    engine = llama_engine(*sys.argv[1:]) if sys.argv[1:] else xgrammar_engine()
    for line in sys.stdin:
        try:
            reply = engine(*json.loads(line))
        except Exception as error:
            reply = str(error)
        print(json.dumps(reply), flush=True)
