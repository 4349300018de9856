"""Chat templates. They come with checkpoints, so they run in Jinja's sandbox, and can load no files."""

import datetime
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from glueball.models.hub import Repository


def _raise_exception(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _now(pattern: str) -> str:
    return datetime.datetime.now().astimezone().strftime(pattern)


@functools.lru_cache(8)
def _compiled(source: str) -> Any:
    try:
        from jinja2.sandbox import ImmutableSandboxedEnvironment
    except ImportError:
        raise ImportError("chat templates need Jinja2: in Glueball's folder, pip install '.[text]'") from None
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals.update(raise_exception=_raise_exception, strftime_now=_now)
    # These tags only mark the replies for training.
    source = re.sub(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})", r"\1with\2", source)
    return sandbox.from_string(source)


def _source(repository: Repository, settings: Mapping[str, Any]) -> str:
    if (path := repository.file("chat_template.jinja")) is not None:
        return path.read_text("utf-8-sig")
    source = settings.get("chat_template")
    if isinstance(source, list):
        source = next((x.get("template") for x in source if isinstance(x, dict) and x.get("name") == "default"), None)
    if not isinstance(source, str):
        raise ValueError("this checkpoint has no chat template, so give it text in place of messages")
    return source


class ChatTemplate:
    """Turns messages into the text that the model is to continue with its reply."""

    def __init__(self, repository: Repository) -> None:
        settings = repository.json("tokenizer_config.json") or {}
        self._source = _source(repository, settings)
        named = (repository.json("special_tokens_map.json") or {}) | {k: v for k, v in settings.items() if v}
        tokens = {name: x.get("content") if isinstance(x, dict) else x for name, x in named.items()}
        self._tokens = {name: x for name, x in tokens.items() if name.endswith("_token") and isinstance(x, str)}

    def __call__(self, messages: Sequence[Mapping[str, Any]]) -> str:
        for message in messages:
            if not isinstance(message, Mapping) or "role" not in message or not {"content", "tool_calls"} & {*message}:
                raise ValueError(f"a message must be like {{'role': 'user', 'content': 'Hello'}}, not {message!r}")
        try:
            variables = {"messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}
            return str(_compiled(self._source).render(self._tokens | variables))
        except ImportError:
            raise
        except Exception as error:  # a template can fail in all the ways that Python can
            raise ValueError(f"the checkpoint's chat template failed: {error}") from error
