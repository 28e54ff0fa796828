"""Fetches a web page as text that a model can read. The HTML parser is slow to import, so load this on first use."""

import re
from email.message import Message
from html.parser import HTMLParser
from urllib.parse import quote, urljoin, urlsplit

import trio

from synapse.contract.errors import NetworkError, ToolError
from synapse.network.exchange import Response
from synapse.network.http import Http, is_usable_url

TIMEOUT_S = 30
MAX_PAGE_BYTES = 5 * 1024**2
MAX_REDIRECTS = 5

_HEADERS = {"Accept": "text/markdown, text/html, */*;q=0.5", "Accept-Encoding": "identity"}
_URL_PUNCTUATION = "%/:?#[]@!$&'()*+,;="

_INVISIBLE_TAGS = ("script", "style", "svg", "template", "noscript")
_BLOCK_TAGS = ("p", "div", "br", "tr", "pre", "dt", "dd", "blockquote", "section")
_HEADING_LEVELS = {f"h{level}": level for level in range(1, 7)}


async def fetch_text(http: Http, url: str) -> str:
    """Fetch a page, or raise `ToolError`."""
    with trio.move_on_after(TIMEOUT_S):
        return await _fetch_following_redirects(http, url)
    raise ToolError(f"The page took more than {TIMEOUT_S} s.")


async def _fetch_following_redirects(http: Http, url: str) -> str:
    """A redirect is followed only on the same server, since the user has agreed to no other."""
    for _ in range(MAX_REDIRECTS + 1):
        url = quote(url, safe=_URL_PUNCTUATION)
        response, body = await _get(http, url)
        is_redirect = 300 <= response.status < 400 and "location" in response.headers
        if not is_redirect:
            return await _read_page(response, body, url)
        destination = _absolute(url, response.headers["location"])
        if urlsplit(destination).netloc != urlsplit(url).netloc:
            return f"The page has moved to {destination}. Fetch that if you want it."
        url = destination
    raise ToolError(f"The page redirected more than {MAX_REDIRECTS} times.")


async def _get(http: Http, url: str) -> tuple[Response, bytes]:
    if not is_usable_url(url):
        raise ToolError("Give a whole http or https address, with no user name.")
    try:
        async with http.request("GET", url, _HEADERS) as response:
            return response, await response.read(MAX_PAGE_BYTES)
    except NetworkError as error:
        raise ToolError(f"The page could not be fetched: {error}.") from None


async def _read_page(response: Response, body: bytes, url: str) -> str:
    content_type = response.headers.get("content-type", "")
    text = await trio.to_thread.run_sync(_as_text, body, content_type, url)
    if response.status >= 400:
        raise ToolError(f"The server answered {response.status}: {text[:500]}")
    if len(body) > MAX_PAGE_BYTES:
        text += f"\n[Cut at {MAX_PAGE_BYTES >> 20} MiB.]"
    return text


def _absolute(base: str, link: str) -> str:
    try:
        return urljoin(base, link)
    except ValueError:
        return base


def _as_text(body: bytes, content_type: str, url: str) -> str:
    header = Message()  # This is the standard library's parser of that header.
    header["content-type"] = content_type
    media_type = header.get_content_type()
    try:
        encoding = header.get_content_charset(_encoding_declared_in(body))
        text = body.decode(encoding, "replace")
    except (LookupError, ValueError):
        raise ToolError(f"The page's encoding is unknown: {content_type}.") from None
    text = text.encode(errors="replace").decode()  # Some encodings yield lone surrogates, which cannot be stored.
    if "\0" in text[:8192] or media_type == "application/pdf":
        raise ToolError(f"The page is {media_type}, not text.")
    if "html" not in media_type:
        return text
    parser = _HtmlToText(url)
    parser.feed(text)
    parser.close()
    return parser.text()


def _encoding_declared_in(body: bytes) -> str:
    declared = re.search(rb"<meta[^>]+charset=[\"']?([\w-]+)", body[:2048], re.IGNORECASE)
    return declared[1].decode() if declared else "utf-8-sig"


class _HtmlToText(HTMLParser):
    """Keeps a page's visible text, with its headings, lists, tables and links marked roughly as in Markdown."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        self._pieces: list[str] = []
        self._open_link = ""  # The address follows the link's text.
        self._depths = dict.fromkeys((*_INVISIBLE_TAGS, "pre"), 0)  # How many of each tag are open.

    def text(self) -> str:
        """The text so far, with at most one blank line in a row."""
        return re.sub(r"\n( ?\n)+", "\n\n", "".join(self._pieces)).strip()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in self._depths:
            self._depths[tag] += 1
        if tag in _BLOCK_TAGS:
            self._pieces.append("\n")
        elif tag in _HEADING_LEVELS:
            self._pieces.append(f"\n\n{'#' * _HEADING_LEVELS[tag]} ")
        elif tag in ("td", "th"):
            self._pieces.append(" | ")
        elif tag == "li":
            self._pieces.append("\n- ")
        elif tag == "a":
            link = dict(attrs).get("href")
            if link and not link.startswith(("#", "javascript:", "data:")):
                self._open_link = _absolute(self._url, link)

    def handle_endtag(self, tag: str) -> None:
        if self._depths.get(tag):
            self._depths[tag] -= 1
        if tag in _BLOCK_TAGS or tag in _HEADING_LEVELS:
            self._pieces.append("\n")
        elif tag == "a" and self._open_link:
            self._pieces.append(f" ({self._open_link})")
            self._open_link = ""

    def handle_data(self, data: str) -> None:
        if any(self._depths[tag] for tag in _INVISIBLE_TAGS):
            return
        if not self._depths["pre"]:
            data = re.sub(r"\s+", " ", data)
        self._pieces.append(data)
