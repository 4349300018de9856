"""A model's files, in a folder or on the Hugging Face Hub."""

import functools
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from glueball.nd.files import parse_json

NameOrFolder: TypeAlias = str | os.PathLike[str]
_NOT_FOUND = 404


class Repository:
    """All files of a repository on the Hub come from one commit, and are downloaded when they are first asked for."""

    def __init__(self, name_or_folder: NameOrFolder, revision: str | None = None) -> None:
        self.name, self._revision, self._is_pinned = os.fspath(name_or_folder), revision, False
        folder = Path(self.name).expanduser()
        self._folder = folder.resolve() if folder.is_dir() else None
        if self._folder is not None and revision is not None:
            raise ValueError(f"{self.name} is a folder, which has no revision {revision!r}; leave that out")
        is_path = not isinstance(name_or_folder, str) or self.name.count("/") > 1 or self.name.startswith(tuple("./~"))
        if self._folder is None and (is_path or folder.exists()):
            raise FileNotFoundError(f"{self.name} is no folder; pass one that has a config.json, or a name on the Hub")

    def file(self, name: str) -> Path | None:
        """None if there is no such file, or if it is not in the cache while the Hub cannot be reached."""
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise ValueError(f"{self.name} names the file {name[:200]!r}, which lies outside it")
        if self._folder is None:
            return self._downloaded(name)
        return self._folder / name if (self._folder / name).is_file() else None

    def json(self, name: str) -> Any:
        if (path := self.file(name)) is None:
            return None
        try:
            return parse_json(path.read_text(encoding="utf-8-sig").encode())
        except ValueError as error:
            raise ValueError(f"cannot read {path}: {error}") from None

    @functools.cached_property
    def tokenizer(self) -> Any:
        return self.new_tokenizer()

    def new_tokenizer(self) -> Any:
        if (path := self.file("tokenizer.json") or self._word_pieces()) is None:
            raise FileNotFoundError(
                f"{self.name} has no tokenizer.json; pass ids, or write that file with transformers' "
                "AutoTokenizer.from_pretrained(...).save_pretrained(folder)"
            )
        try:
            from tokenizers import Tokenizer
        except ImportError as error:
            raise ImportError("text needs tokenizers: in Glueball's folder, pip install '.[text]'") from error
        try:
            tokenizer = Tokenizer.from_file(str(path)) if path.suffix == ".json" else self._bert_tokenizer(path)
        except Exception as error:  # it has no class of its own
            raise ValueError(f"cannot read {path}: {error}") from None
        # The file keeps whatever the last call before saving had asked for.
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def _word_pieces(self) -> Path | None:
        """Older checkpoints of BERT and DistilBERT have only a vocabulary."""
        config, settings = self.json("config.json") or {}, self.json("tokenizer_config.json") or {}
        kind = settings.get("tokenizer_class") or config.get("tokenizer_class") or config.get("model_type")
        is_bert = re.fullmatch("(distil)?bert(tokenizer(fast)?)?", str(kind).lower())
        return self.file("vocab.txt") if is_bert else None

    def _bert_tokenizer(self, vocabulary: Path) -> Any:
        from tokenizers import BertWordPieceTokenizer, Tokenizer

        settings = self.json("tokenizer_config.json") or {}
        roles = [f"{role}_token" for role in ("unk", "sep", "cls", "pad", "mask")]
        special = {role: x["content"] if isinstance(x, dict) else x for role in roles if (x := settings.get(role))}
        built = BertWordPieceTokenizer(
            str(vocabulary),
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=settings.get("do_lower_case", True),
            **special,
        )
        added = self.json("added_tokens.json") or {}
        built.add_tokens([token for token in sorted(added, key=added.__getitem__) if built.token_to_id(token) is None])
        return Tokenizer.from_str(built.to_str())

    def _downloaded(self, name: str) -> Path | None:
        try:
            import huggingface_hub as hub
            from huggingface_hub.errors import LocalEntryNotFoundError
        except ImportError as error:
            raise ImportError("the Hub needs huggingface_hub: in Glueball's folder, pip install '.[hub]'") from error
        # A commit's files never change, so what the cache knows of them needs no request.
        if self._is_pinned and (known := hub.try_to_load_from_cache(self.name, name, revision=self._revision)):
            return Path(known) if isinstance(known, str) else None
        try:
            path = _with_retries(hub, self.name, name, self._revision)
        except Exception as error:  # their classes depend on the Hub's HTTP library
            status = getattr(getattr(error, "response", None), "status_code", None)
            if self._is_pinned and (status == _NOT_FOUND or isinstance(error, LocalEntryNotFoundError)):
                return None
            raise OSError(
                f"cannot download {name} from https://huggingface.co/{self.name}; check the name and try again, or "
                f"pass a folder that has a copy. The cause: {error}"
            ) from error
        self._revision, self._is_pinned = path.parents[len(PurePosixPath(name).parts) - 1].name, True
        return path


def _with_retries(hub: Any, repository: str, name: str, revision: str | None) -> Path:
    """The Hub's client resumes a cut transfer, but does not retry a server that is busy."""
    from huggingface_hub.errors import HfHubHTTPError

    attempts = None
    while True:
        try:
            return Path(hub.hf_hub_download(repository, name, revision=revision))
        except HfHubHTTPError as error:
            from urllib3 import HTTPResponse

            from glueball.train.data.download import retries

            attempts = attempts or retries()
            if not attempts.is_retry("GET", status := error.response.status_code):
                raise
            attempts = attempts.increment("GET", repository, HTTPResponse(status=status))
        attempts.sleep()
