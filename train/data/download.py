"""The one downloader. urllib3 retries requests; it cannot resume a body that broke off, so that is done here."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glueball.nd.files import replacing

if TYPE_CHECKING:  # these are slow to import
    from urllib3 import PoolManager, Retry

TIMEOUT_SECONDS = 30.0
BACKOFF_SECONDS = 0.5
_CHUNK = 1 << 16


def download(urls: Sequence[str], path: Path, most_bytes: int, check: Callable[[bytes], object]) -> None:
    """Write `path` from the first address whose answer passes `check`, which raises ValueError for a wrong one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    failures = ""
    for url in urls:
        try:
            content = _fetch(url, most_bytes)
            check(content)
        except (OSError, ValueError) as error:
            failures += f"\n  {url}: {error}"
            continue
        with replacing(path) as file:
            file.write(content)
        return
    raise OSError(f"cannot download {path.name}; try again, or put a copy of it in {path.parent}{failures}")


def _fetch(url: str, most_bytes: int) -> bytes:
    content = bytearray()
    for chunk in stream_download(url):
        content += chunk
        if len(content) > most_bytes:
            raise ValueError(f"it is larger than the limit of {most_bytes} bytes")
    return bytes(content)


def retries() -> "Retry":
    """For failures that may pass. Each wait is twice the last, or what the server asks for."""
    from urllib3 import Retry

    attempts: dict[str, Any] = {"connect": 2, "read": 4, "status": 4, "redirect": 10, "other": 0}
    passing = (408, 429, 500, 502, 503, 504)
    return Retry(None, **attempts, status_forcelist=passing, backoff_factor=BACKOFF_SECONDS)


def stream_download(url: str) -> Iterator[bytes]:
    """The file's bytes. Every failure is an OSError."""
    from urllib.request import urlopen

    from tqdm import tqdm
    from urllib3.exceptions import HTTPError

    if not url.lower().startswith(("http:", "https:")):
        with urlopen(url, timeout=TIMEOUT_SECONDS) as source:
            yield from iter(lambda: source.read(_CHUNK), b"")
        return
    with _connections(url) as pool, tqdm(desc=url.rpartition("/")[2], unit="B", unit_scale=True, disable=None) as bar:
        try:
            yield from _resuming(pool, url, bar)
        except HTTPError as error:
            raise OSError(str(error)) from error


def _connections(url: str) -> "PoolManager":
    """Through the proxy that the environment names, if any."""
    from urllib.parse import unquote
    from urllib.request import getproxies, proxy_bypass

    from urllib3 import PoolManager, ProxyManager, make_headers
    from urllib3.util import parse_url

    target = parse_url(url)
    proxy = getproxies().get(target.scheme or "")
    if not proxy or proxy_bypass(target.netloc or ""):
        return PoolManager()
    headers = make_headers(proxy_basic_auth=unquote(parse_url(proxy).auth or "") or None)
    return ProxyManager(proxy if "://" in proxy else f"http://{proxy}", proxy_headers=headers)


def _resuming(pool: "PoolManager", url: str, bar: Any) -> Iterator[bytes]:
    """Asks for the rest after each cut, for as long as attempts bring new bytes."""
    from urllib3.exceptions import ProtocolError, ReadTimeoutError, SSLError

    received, version = 0, None
    cuts = retries()
    while True:
        headers = {"Range": f"bytes={received}-"} if received else {}
        options: dict[str, Any] = {"timeout": TIMEOUT_SECONDS, "preload_content": False, "decode_content": False}
        with pool.request("GET", url, headers=headers, retries=retries(), **options) as response:
            if response.status not in (200, 206):
                raise OSError(f"HTTP error {response.status}: {response.reason}")
            offered = response.headers.get("ETag") or response.headers.get("Last-Modified")
            if received and offered != version:
                raise OSError("the file changed on the server during the download")
            version = offered
            position = received if response.status == 206 else 0  # a server may ignore the range
            bar.total = bar.total or response.length_remaining
            try:
                while chunk := response.read1(_CHUNK, decode_content=False):
                    new = chunk[max(received - position, 0) :]
                    position += len(chunk)
                    if new:
                        received, cuts = position, retries()
                        bar.update(len(new))
                        yield new
                return
            except (ProtocolError, ReadTimeoutError, SSLError) as error:
                cuts = cuts.increment("GET", url, error=ProtocolError(error))
        cuts.sleep()
