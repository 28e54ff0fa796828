"""A web page as text."""

import re
from contextlib import suppress
from email.message import Message
from html.parser import HTMLParser
from urllib.parse import quote, urljoin, urlsplit

import trio

from synapse.contract.errors import NetworkError, ToolError
from synapse.network.http import Http, is_usable_url

TIMEOUT_S = 30
MAX_PAGE_BYTES = 5 * 1024**2
MAX_REDIRECTS = 5

_HEADERS = {"Accept": "text/markdown, text/html, */*;q=0.5", "Accept-Encoding": "identity"}
_UNSEEN = "script", "style", "svg", "template", "noscript"
_LINE_STARTS = {
    **dict.fromkeys(("p", "div", "br", "tr", "pre", "dt", "dd", "blockquote", "section"), "\n"),
    **{f"h{level}": f"\n\n{'#' * level} " for level in range(1, 7)},
    **dict.fromkeys(("td", "th"), " | "),
    "li": "\n- ",
}


async def fetch_text(http: Http, url: str) -> str:
    """A redirect is followed only on the same server, since the user has agreed to no other."""
    with trio.move_on_after(TIMEOUT_S):
        for _ in range(MAX_REDIRECTS + 1):
            if not is_usable_url(url := quote(url, safe="%/:?#[]@!$&'()*+,;=")):
                raise ToolError("Give a whole http or https address, with no user name.")
            try:
                async with http.request("GET", url, _HEADERS) as response:
                    body = await response.read(MAX_PAGE_BYTES)
            except NetworkError as error:
                raise ToolError(f"The page could not be fetched: {error}.") from None
            if response.status // 100 != 3 or "location" not in response.headers:
                text = await trio.to_thread.run_sync(_as_text, body, response.headers.get("content-type", ""), url)
                if response.status >= 400:
                    raise ToolError(f"The server answered {response.status}: {text[:500]}")
                return text + f"\n[Cut at {MAX_PAGE_BYTES >> 20} MiB.]" * (len(body) > MAX_PAGE_BYTES)
            before, url = url, _absolute(url, response.headers["location"])
            if urlsplit(url).netloc != urlsplit(before).netloc:
                return f"The page has moved to {url}. Fetch that if you want it."
        raise ToolError(f"The page redirected more than {MAX_REDIRECTS} times.")
    raise ToolError(f"The page took more than {TIMEOUT_S} s.")


def _absolute(base: str, link: str) -> str:
    with suppress(ValueError):
        return urljoin(base, link)
    return base


def _as_text(body: bytes, content_type: str, url: str) -> str:
    (header := Message())["content-type"] = content_type
    declared = re.search(rb"<meta[^>]+charset=[\"']?([\w-]+)", body[:2048], re.IGNORECASE)
    try:
        encoding = header.get_content_charset(declared[1].decode() if declared else "utf-8-sig")
        text = body.decode(encoding, "replace").encode(errors="replace").decode()
    except (LookupError, ValueError):
        raise ToolError(f"The page's encoding is unknown: {content_type}.") from None
    if "\0" in text[:8192] or header.get_content_type() == "application/pdf":
        raise ToolError(f"The page is {header.get_content_type()}, not text.")
    if "html" not in header.get_content_type():
        return text
    (reader := _Reader(url)).feed(text)
    reader.close()
    return re.sub(r"\n( ?\n)+", "\n\n", "".join(reader.parts)).strip()


class _Reader(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._url, self._link = url, ""
        self._open = dict.fromkeys((*_UNSEEN, "pre"), 0)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.parts.append(_LINE_STARTS.get(tag, ""))
        if tag in self._open:
            self._open[tag] += 1
        elif tag == "a" and (link := dict(attrs).get("href")) and not link.startswith(("#", "javascript:", "data:")):
            self._link = f" ({_absolute(self._url, link)})"

    def handle_endtag(self, tag: str) -> None:
        if self._open.get(tag):
            self._open[tag] -= 1
        if tag == "a":
            self.parts.append(self._link)
            self._link = ""
        elif _LINE_STARTS.get(tag, "").endswith(("\n", "# ")):
            self.parts.append("\n")

    def handle_data(self, data: str) -> None:
        if not any(map(self._open.get, _UNSEEN)):
            self.parts.append(data if self._open["pre"] else re.sub(r"\s+", " ", data))
