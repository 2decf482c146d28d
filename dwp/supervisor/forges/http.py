"""The HTTP client of every forge: paging, conditional reads, limits and back-off."""

import json
import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, TypeVar

import anyio
import httpx
from pydantic import TypeAdapter, ValidationError

from dwp.errors import DwpError
from dwp.supervisor.forges.forge import ForgeUnavailable
from dwp.supervisor.forges.token import TokenSource

TIMEOUT_S = 60
MAX_ANSWER_BYTES = 8 << 20
MAX_CACHE_BYTES = 16 << 20
MAX_CACHE_ENTRIES = 512
MAX_PAGES = 100
MAX_REDIRECTS = 5
FIRST_PAUSE_S, LONGEST_PAUSE_S = 2, 300
LIMIT_PAUSE_S, LONGEST_LIMIT_S = 60, 3600

T = TypeVar("T")
Query = Mapping[str, str | int]


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


@dataclass(frozen=True)
class Answer:
    asked: str  # the method and the URL, for errors
    status: int
    headers: httpx.Headers
    body: bytes
    links: Mapping[str | None, Mapping[str, str]]

    @property
    def message(self) -> str:
        """The forge's words for a refusal, as one short line."""
        try:
            said = json.loads(self.body)
            parts = [said["message"], *(said.get("errors") or [])]
            text = ": ".join(str(p.get("message", p) if isinstance(p, dict) else p) for p in parts)
        except (ValueError, LookupError, TypeError, RecursionError):
            text = ""
        words = "".join(each if each.isprintable() else " " for each in text[:400]).split()
        return " ".join(words) or f"HTTP {self.status}"

    def refusal(self) -> DwpError:
        remedy = "check the remote's URL and the token's rights" if self.status in (403, 404) else None
        return DwpError(f"{self.asked} was refused ({self.status}): {self.message}", remedy=remedy)

    def parse(self, shape: type[T]) -> T:
        """Read the body as a pydantic model, or as a list of them."""
        try:
            parsed: T = _adapter(shape).validate_json(self.body)  # type: ignore[arg-type]
        except ValidationError as invalid:
            first = invalid.errors(include_input=False)[0]
            where = ".".join(map(str, first["loc"])) or "its body"
            raise DwpError(
                f"the answer to {self.asked} cannot be read: {where}: {first['msg']}",
                remedy="check `kind` and `url` in the setting `forges`",
            ) from None
        return parsed


class Http:
    """Calls one API. The token goes to no other origin, whatever a link or a redirect says."""

    def __init__(self, api_url: str, token: TokenSource, headers: Mapping[str, str] | None = None) -> None:
        self._api_url = api_url.rstrip("/")
        self._origin = _origin(httpx.URL(api_url))
        self._name = httpx.URL(api_url).netloc.decode()
        self._source = token
        self._token: str | None = None
        self._client = httpx.AsyncClient(
            headers={"Accept": "application/json", "User-Agent": "dwpd", **(headers or {})}, timeout=None
        )
        self._cache: dict[httpx.URL, Answer] = {}  # The least recently used comes first.
        self._outage: ForgeUnavailable | None = None
        self._failures = 0

    async def aclose(self) -> None:
        await self._client.aclose()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        allow: Collection[int] = (),
    ) -> Answer:
        """Make one call. Any status but a success and those in `allow` is an error."""
        return await self._call(method, httpx.URL(self._api_url + path, params=query), body, allow)

    async def get(self, path: str, shape: type[T], query: Query | None = None) -> T:
        return (await self.request("GET", path, query=query)).parse(shape)

    async def pages(self, path: str, shape: type[T], query: Query | None = None) -> AsyncIterator[T]:
        url = httpx.URL(self._api_url + path, params=query)
        for _ in range(MAX_PAGES):
            answer = await self._call("GET", url, None, ())
            yield answer.parse(shape)
            if "next" not in answer.links:
                return
            url = self._follow(url, answer.links["next"]["url"])
        raise DwpError(f"{self._name} has more than {MAX_PAGES} pages for {path}")

    async def get_all(self, path: str, item: type[T], query: Query | None = None) -> list[T]:
        """Return the items of a list, from all of its pages."""
        pages = self.pages(path, list[item], query)  # type: ignore[valid-type]
        return [each async for page in pages for each in page]

    async def _call(self, method: str, url: httpx.URL, body: object, allow: Collection[int]) -> Answer:
        if (outage := self._outage) and time.time() < outage.retry_at:
            raise ForgeUnavailable(outage.message, retry_at=outage.retry_at, remedy=outage.remedy)
        token = self._token or await self._read_token()
        answer = await self._exchange(method, url, body, token)
        if answer.status == 401 and (fresh := await self._read_token()) != token:
            answer = await self._exchange(method, url, body, fresh)
        if answer.status == 401:
            raise self._pause(f"{self._name} refuses the token", remedy=self._source.remedy)
        if (wait_s := _rate_limit_s(answer)) is not None:
            raise self._pause(f"{self._name} limits the rate of requests", wait_s)
        if answer.status >= 500 and answer.status not in allow:
            raise self._pause(f"{self._name} is failing: {answer.message}", _asked_wait_s(answer) or 0)
        self._failures = 0
        if answer.status >= 300 and answer.status not in allow:
            raise answer.refusal()
        return answer

    async def _read_token(self) -> str:
        try:
            self._token = await self._source.read()
        except DwpError as error:
            raise self._pause(error.message, remedy=error.remedy) from None
        return self._token

    async def _exchange(self, method: str, url: httpx.URL, body: object, token: str) -> Answer:
        # After the other redirects, a write has been done and must not be sent again.
        redirects = (301, 302, 303, 307, 308) if method == "GET" else (301, 307, 308)
        try:
            with anyio.fail_after(TIMEOUT_S):
                for _ in range(MAX_REDIRECTS + 1):
                    answer = await self._send(method, url, body, token)
                    if answer.status not in redirects or "location" not in answer.headers:
                        return answer
                    url = self._follow(url, answer.headers["location"])
        except TimeoutError:
            raise self._pause(f"{self._name} did not answer in {TIMEOUT_S} s") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            reason = str(error).replace(token, "[token]")[:200] or type(error).__name__
            raise self._pause(f"{self._name} cannot be reached: {reason}") from None
        raise DwpError(f"{self._name} redirects more than {MAX_REDIRECTS} times")

    async def _send(self, method: str, url: httpx.URL, body: object, token: str) -> Answer:
        asked = f"{method} {url.copy_with(query=None)}".replace(token, "[token]")
        headers = {"Authorization": f"Bearer {token}"}
        if known := self._cache.get(url) if method == "GET" else None:
            headers["If-None-Match"] = known.headers["etag"]
        if body is not None:
            headers["Content-Type"] = "application/json"
        # Half of a surrogate pair, as a stray byte in an agent's output becomes, has no UTF-8.
        content = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="replace")
        received = bytearray()
        async with self._client.stream(method, url, headers=headers, content=content) as response:
            async for chunk in response.aiter_bytes():
                received += chunk
                if len(received) > MAX_ANSWER_BYTES:
                    raise DwpError(f"the answer to {asked} is over {MAX_ANSWER_BYTES >> 20} MiB")
        # Some servers quote a token that they refuse, and a person may paste one into a review.
        hidden = bytes(received).replace(token.encode(), b"[token]")
        answer = Answer(asked, response.status_code, response.headers, hidden, response.links)
        if known and answer.status == 304:
            answer = known
        if method == "GET" and answer.status == 200:
            self._remember(url, answer)
        return answer

    def _remember(self, url: httpx.URL, answer: Answer) -> None:
        self._cache.pop(url, None)
        etag = answer.headers.get("etag")
        if etag and etag.isascii() and not _is_full(url, answer):
            self._cache[url] = answer
        while (
            len(self._cache) > MAX_CACHE_ENTRIES
            or sum(len(each.body) for each in self._cache.values()) > MAX_CACHE_BYTES
        ):
            del self._cache[next(iter(self._cache))]

    def _follow(self, url: httpx.URL, link: str) -> httpx.URL:
        with suppress(httpx.InvalidURL, ValueError):
            if _origin(target := url.join(link)) == self._origin and not target.userinfo:
                return target
        raise DwpError(
            f"{self._name} points to another address, and dwpd sends the token nowhere else",
            remedy="set `url` in the setting `forges` to the address that the forge gives itself",
        )

    def _pause(self, message: str, wait_s: float = 0, *, remedy: str | None = None) -> ForgeUnavailable:
        now = time.time()
        running = self._outage.retry_at if self._outage else 0
        # Calls that were under way together count as one failure.
        if now >= running:
            self._failures += 1
        backoff_s = min(FIRST_PAUSE_S * 2 ** min(self._failures - 1, 16), LONGEST_PAUSE_S)
        retry_at = max(running, now + max(backoff_s, min(wait_s, LONGEST_LIMIT_S)))
        self._outage = ForgeUnavailable(message, retry_at=retry_at, remedy=remedy)
        return self._outage


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _is_full(url: httpx.URL, answer: Answer) -> bool:
    """Whether this is a last page with no room left. Its ETag would not show that another now follows."""
    if "next" in answer.links or not (size := url.params.get("per_page", "")).isdecimal():
        return False
    try:
        items = json.loads(answer.body)
    except (ValueError, RecursionError):
        return True
    return isinstance(items, list) and len(items) >= int(size)


def _rate_limit_s(answer: Answer) -> float | None:
    """How long to wait, if this is a refusal for making too many requests."""
    if answer.status not in (403, 429):
        return None
    if (wait_s := _asked_wait_s(answer)) is not None:
        return wait_s
    return LIMIT_PAUSE_S if answer.status == 429 or "rate limit" in answer.message.lower() else None


def _asked_wait_s(answer: Answer) -> float | None:
    headers = answer.headers
    now = time.time()
    with suppress(KeyError, ValueError, OverflowError):
        now = parsedate_to_datetime(headers["date"]).timestamp()  # The forge's clock may differ from ours.
    with suppress(KeyError, ValueError, OverflowError):
        after = headers["retry-after"]
        return float(after) if after.isdecimal() else parsedate_to_datetime(after).timestamp() - now
    with suppress(KeyError, ValueError, OverflowError):
        if headers["x-ratelimit-remaining"] == "0":
            return int(headers["x-ratelimit-reset"]) - now
    return None
