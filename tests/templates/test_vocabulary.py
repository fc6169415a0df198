"""Tokenizers in each form that a checkpoint may have, and its special tokens."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import sentencepiece
from tokenizers import ByteLevelBPETokenizer

from support.rigs import llama
from thinkproxy.templates import conversion, sources
from thinkproxy.templates.errors import SourceError
from thinkproxy.templates.vocabulary import Vocabulary

LESSON = ["the cat sat on the mat , and it did n't move .", "a dog came by and then it went away !"] * 20
TEXT = "the dog , it sat .<|stop|>"


def added(first_id):
    tokens = {"<|stop|>": True, "<think>": False}
    return {str(i): {"content": text, "special": tokens[text]} for i, text in enumerate(tokens, first_id)}


def trained_bpe():
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(LESSON, vocab_size=280, show_progress=False)
    return tokenizer


def write_config(folder, **config):
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|stop|>"} | config))


def tokenizer_json(folder):
    tokenizer = trained_bpe()
    tokenizer.add_special_tokens(["<|stop|>"])
    tokenizer.add_tokens(["<think>"])
    tokenizer.save(str(folder / "tokenizer.json"))


def vocab_and_merges(folder, **config):
    trained_bpe().save_model(str(folder))
    usual = {"tokenizer_class": "GPT2Tokenizer", "bos_token": None, "unk_token": None}
    write_config(folder, **usual | {"added_tokens_decoder": added(280), "clean_up_tokenization_spaces": True} | config)


def sentencepiece_model(folder):
    model = io.BytesIO()
    options = {"model_type": "bpe", "vocab_size": 300, "byte_fallback": True, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(LESSON), model_writer=model, **options)
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    write_config(folder, tokenizer_class="LlamaTokenizer", added_tokens_decoder=added(300))


def vocabulary_in(folder):
    return Vocabulary(sources.load(str(folder)).tokenizer_file)


@pytest.mark.parametrize("make", [tokenizer_json, vocab_and_merges, sentencepiece_model])
def test_each_form_encodes_and_decodes_in_silence(make, tmp_path, capfd):
    make(tmp_path)
    capfd.readouterr()
    vocabulary = vocabulary_in(tmp_path)
    [(stop, spelling)] = vocabulary.special.items()
    ids = vocabulary.encode(TEXT)
    assert (spelling, ids[-1]) == ("<|stop|>", stop)
    if make is sentencepiece_model:
        original = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model")).encode
        assert ids[:-1] == original(TEXT.removesuffix(spelling))
    else:
        assert ids[:-1] == trained_bpe().encode(TEXT.removesuffix(spelling)).ids
    assert vocabulary.decode_each([ids, [], [99999, stop, -1, 1 << 40]]) == [TEXT, "", spelling]
    assert capfd.readouterr() == ("", "")


def test_conversion_waits_until_it_is_needed(tmp_path, monkeypatch):
    vocab_and_merges(tmp_path)
    monkeypatch.delattr(conversion, "tokenizer_json")
    assert vocabulary_in(tmp_path).special == {280: "<|stop|>"}


def test_special_tokens_that_the_config_does_not_number(tmp_path):
    vocab_and_merges(tmp_path, added_tokens_decoder={})
    assert vocabulary_in(tmp_path).special == {280: "<|stop|>"}


def test_neither_torch_nor_the_checkpoints_code_is_run(write, tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')"
    write("packages/torch/__init__.py", trap)
    write("packages/torch-2.13.0.dist-info/METADATA", "Name: torch\nVersion: 2.13.0\n")
    folder = Path(write("model/own.py", trap)).parent
    vocab_and_merges(folder, auto_map={"AutoTokenizer": ["own.Tokenizer", None]})
    program = """import pathlib, sys
from thinkproxy.templates.vocabulary import Vocabulary
print(Vocabulary(pathlib.Path(sys.argv[1])).encode("<|stop|>"), "transformers" in sys.modules)"""
    path = os.pathsep.join(filter(None, [str(tmp_path / "packages"), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-c", program, folder / "vocab.json"]
    assert subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}, text=True) == "[280] False\n"
    assert not (tmp_path / "ran").exists()


def test_a_tokenizer_that_cannot_be_loaded(tmp_path):
    (tmp_path / "tokenizer.model").write_text("damaged")
    write_config(tmp_path, tokenizer_class="LlamaTokenizer", added_tokens_decoder=added(300))
    vocabulary = vocabulary_in(tmp_path)
    assert (vocabulary.special, vocabulary.encode("a"), vocabulary.decode_each([[1]])) == (
        {300: "<|stop|>"},
        None,
        None,
    )
    write_config(tmp_path, tokenizer_class="GPT2Tokenizer")
    with pytest.raises(SourceError, match="transformers cannot load it"):
        vocabulary_in(tmp_path)


def test_the_hub_gives_the_older_files_only_where_they_are_needed(tmp_path, monkeypatch):
    published, cache = tmp_path / "published", tmp_path / "cache"
    published.mkdir()
    vocab_and_merges(published)
    (published / "own.py").touch()

    def download(_repository, allow_patterns):
        cache.mkdir(exist_ok=True)
        for path in published.iterdir():
            if path.name in allow_patterns:
                path.replace(cache / path.name)
        return cache

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert sources.load("nobody/older").tokenizer_file == cache / "vocab.json"
    assert os.listdir(published) == ["own.py"]
    vocab_and_merges(published)
    tokenizer_json(published)
    assert sources.load("nobody/newer").tokenizer_file == cache / "tokenizer.json"
    assert set(os.listdir(published)) == {"own.py", "vocab.json", "merges.txt"}


def test_special_tokens_come_from_a_config_or_a_gguf(write, tmp_path):
    odd = {"x": {"content": "<a>", "special": True}, "8": "<b>", "9": {"special": True}}
    config = write("tokenizer_config.json", {"added_tokens_decoder": added(5) | odd})
    assert sources.load(config).special_tokens == {5: "<|stop|>"}
    llama.write_model(tmp_path / "m.gguf", {"cue": "Hi"}, markers=("<think>",), control=("[END]",))
    assert sources.load(str(tmp_path / "m.gguf")).special_tokens == {1: "<s>", 2: "</s>", 261: "[END]"}
