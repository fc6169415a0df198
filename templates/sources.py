"""Find and read a model's template and tokenizer files. Everything here blocks."""

import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from . import gguf
from .errors import SourceError

BUILTIN = Path(__file__).with_name("builtin")
TOKENIZER = "tokenizer.json"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SUFFIXES = (".jinja", ".jinja2", ".j2", ".json", ".gguf")
_TEMPLATE, _TOOL_TEMPLATE = "chat_template.jinja", "additional_chat_templates/tool_use.jinja"
# Of these the last wins, and of the tokenizers the first.
_CONFIGS = ("processor_config.json", "special_tokens_map.json", "tokenizer_config.json", "chat_template.json")
_TOKENIZERS = (TOKENIZER, "tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "vocab.json")
_HUB_FILES = [*_CONFIGS, _TEMPLATE, _TOOL_TEMPLATE, TOKENIZER]
_FILES_TO_CONVERT = [*_TOKENIZERS, "merges.txt", "added_tokens.json", "config.json"]
_GGUF_CONTROL = 3  # a token's type


@dataclass(frozen=True)
class Checkpoint:
    """What a model's files say about its prompts."""

    origin: str
    template: str | None = None
    tool_template: str | None = None
    named_tokens: Mapping[str, str] = field(default_factory=dict)  # bos_token and the like
    response_template: Any = None
    tokenizer_file: Path | None = None
    whole_prompt: bool = True  # a built-in template gets only the ending right
    special_tokens: Mapping[int, str] = field(default_factory=dict)  # by id; servers leave them out of text


def builtin_names() -> list[str]:
    return sorted(path.stem for path in BUILTIN.glob("*.jinja"))


def load(source: str) -> Checkpoint:
    """Read a template file, a tokenizer config, a model folder, a GGUF file, a built-in name or a hub id."""
    path = Path(source).expanduser()
    if source in builtin_names() and not _exists(path):
        path = BUILTIN / f"{source}.jinja"
    if path.parent == BUILTIN:
        return replace(_read(path), origin=f"built-in {path.stem}", whole_prompt=False)
    if source and _exists(path):
        return _read(path)
    if _HUB_ID.fullmatch(source) and not source.lower().endswith(_SUFFIXES):
        return _from_hub(source)
    raise SourceError(
        f"there is no template at {source!r}. Give a .jinja file, a tokenizer_config.json, a model folder, "
        f"a GGUF file, a hub id such as Qwen/Qwen3-8B, or one of: {', '.join(builtin_names())}"
    )


def load_listed(name: str) -> Checkpoint | None:
    """The folder or hub id that an upstream lists, if `name` is one."""
    path = Path(name)
    if path.is_absolute():
        return _read(path) if _exists(path / "tokenizer_config.json") else None
    return _from_hub(name) if _HUB_ID.fullmatch(name) and not name.lower().endswith(_SUFFIXES) else None


def match_in(folder: Path, model: str) -> Path | None:
    """The entry of `folder` that is named after the model's id or the id's last part."""
    entries = {_bare(path.name): path for path in sorted(folder.iterdir(), key=lambda path: path.suffix == ".jinja")}
    spellings = (model, model.replace("/", "-"), model.replace("/", "--"), model.replace("/", "_"))
    names = [_bare(name) for name in (*spellings, model.rstrip("/").rpartition("/")[2])]
    return next((entries[name] for name in names if name in entries), None)


def read_text(path: Path) -> str:
    """A text file as any editor saves it: with a byte-order mark or without, and with any line ending."""
    with path.open("rb") as file:
        encoding = "utf-16" if file.read(2) in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        return path.read_text(encoding)
    except UnicodeError as error:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from error


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # too long a name, or a folder that we may not enter
        return False


def _bare(name: str) -> str:
    name = name.lower()
    return name.rpartition(".")[0] if name.endswith(_SUFFIXES) else name


def _read(path: Path) -> Checkpoint:
    try:
        if path.is_dir():
            return _from_folder(path)
        with path.open("rb") as file:
            if file.read(4) == gguf.MAGIC or path.suffix.lower() == ".gguf":
                return _from_gguf(path)
        if path.name in _CONFIGS:  # the template and the tokens may be in the files beside it
            return replace(_from_folder(path.parent, preferred=path), origin=str(path))
        if path.suffix.lower() == ".json":
            return _from_config(str(path), _json(path))
        if not (text := read_text(path)).strip():
            raise ValueError("it is empty")
        return Checkpoint(str(path), text)
    except (OSError, ValueError) as error:
        raise SourceError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def _from_folder(folder: Path, preferred: Path | None = None) -> Checkpoint:
    config: dict[str, Any] = {}
    for path in filter(Path.is_file, (folder / name for name in _CONFIGS)):
        config = _merged(config, _json(path))
    if preferred:
        config = _merged(config, _json(preferred))
    found = _from_config(str(folder), config)
    template, tool_template = folder / _TEMPLATE, folder / _TOOL_TEMPLATE
    is_settled = preferred and found.template
    if template.is_file() and not is_settled:
        found = replace(found, template=read_text(template))
    if tool_template.is_file():
        found = replace(found, tool_template=read_text(tool_template))
    tokenizer = next(filter(Path.is_file, (folder / name for name in _TOKENIZERS)), None)
    return replace(found, tokenizer_file=tokenizer)


def _merged(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    return earlier | later | {"chat_template": later.get("chat_template") or earlier.get("chat_template")}


def _json(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path.name} is not valid JSON ({error})") from error
    if not isinstance(config, dict):
        raise ValueError(f"{path.name} is not a JSON object")
    return config


def _from_config(origin: str, config: dict[str, Any]) -> Checkpoint:
    templates = config.get("chat_template")
    if isinstance(templates, list):
        templates = {entry.get("name"): entry.get("template") for entry in templates if isinstance(entry, dict)}
    if not isinstance(templates, dict):
        templates = {"default": templates}
    templates = {name: text for name, text in templates.items() if isinstance(text, str)}
    extra = config.get("extra_special_tokens")
    tokens = {key: value for key, value in config.items() if key.endswith("_token")}
    tokens |= extra if isinstance(extra, dict) else {}
    tokens = {key: value.get("content") if isinstance(value, dict) else value for key, value in tokens.items()}
    return Checkpoint(
        origin,
        template=templates.get("default") or next(iter(templates.values()), None),
        tool_template=templates.get("tool_use"),
        named_tokens={key: value for key, value in tokens.items() if isinstance(value, str)},
        response_template=config.get("response_template"),
        special_tokens=_special_among(config.get("added_tokens_decoder")),
    )


def _special_among(added_tokens: Any) -> dict[int, str]:
    if not isinstance(added_tokens, dict):
        return {}
    special = {}
    for key, token in added_tokens.items():
        match token:
            case {"special": is_special, "content": str(text)} if is_special and key.isdecimal():
                special[int(key)] = text
    return special


def _from_gguf(path: Path) -> Checkpoint:
    metadata = gguf.read_metadata(path)
    vocabulary = metadata.get("tokenizer.ggml.tokens", [])
    kinds = metadata.get("tokenizer.ggml.token_type", [])
    names = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
    ids = {name: metadata.get(f"tokenizer.ggml.{key}_token_id", -1) for name, key in names.items()}
    return Checkpoint(
        str(path),
        template=metadata.get("tokenizer.chat_template"),
        tool_template=metadata.get("tokenizer.chat_template.tool_use"),
        named_tokens={f"{name}_token": vocabulary[i] for name, i in ids.items() if 0 <= i < len(vocabulary)},
        special_tokens={i: vocabulary[i] for i, kind in enumerate(kinds[: len(vocabulary)]) if kind == _GGUF_CONTROL},
    )


def _from_hub(repository: str) -> Checkpoint:
    from huggingface_hub import constants, snapshot_download, try_to_load_from_cache
    from huggingface_hub.utils.tqdm import disable_progress_bars

    origin = f"hub {repository}"
    try:
        cached = try_to_load_from_cache(repository, "tokenizer_config.json")
        if isinstance(cached, str) and (found := _read(Path(cached).parent)).template:
            return replace(found, origin=origin)
        disable_progress_bars()
        folder = Path(snapshot_download(repository, allow_patterns=_HUB_FILES))
        if not (folder / TOKENIZER).is_file():
            with contextlib.suppress(Exception):  # the template serves without a tokenizer
                snapshot_download(repository, allow_patterns=_FILES_TO_CONVERT)
        return replace(_read(folder), origin=origin)
    except Exception as error:  # the hub client's errors have no common base
        cure = "Check the name, and set HF_TOKEN if the model is gated"
        if constants.HF_HUB_OFFLINE:
            cure = "It is not in the cache, and HF_HUB_OFFLINE is set"
        raise SourceError(
            f"{repository!r} is not a local path, and the hub did not give it ({type(error).__name__}). {cure}"
        ) from error
