"""POSTs to one server. Errors name only its host, since a path or a query may hold a secret."""

from __future__ import annotations

import logging
import ssl
import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qsl, unquote

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, LocationParseError
from urllib3.util import Retry, Url, parse_url

from tailrace import tunnels
from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.model.names import is_loopback
from tailrace.model.spec import Ssh
from tailrace.sinks.remote.options import scrubbed

PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0)  # between attempts
LONGEST_PAUSE = 300.0  # whatever Retry-After says
_LONGEST_ANSWER = 1 << 20
_BUSY = (408, 425, 429)

_ours = ContextVar("ours", default=False)
for _name in ("urllib3.connectionpool", "urllib3.connection"):  # they log whole URLs
    logging.getLogger(_name).addFilter(lambda _: not _ours.get())


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    body: bytes
    wait: float = 0.0  # Retry-After


def address(subject: str, text: str) -> Url:
    with suppress(LocationParseError):
        url = parse_url(text)
        if url.scheme in ("http", "https") and url.host and url.port != 0 and url.fragment is None:
            return url
    raise ConfigError(
        f"{subject} is not a valid URL", "Write it as https://[user:password@]host[:port]/path."
    )


def in_the_clear(url: Url) -> bool:
    return url.scheme == "http" and not is_loopback(url.host or "")


class Endpoint:
    """Follows no redirect, and uses no proxy. `tls` is the files of an authority, a certificate and a key."""

    def __init__(
        self,
        what: str,
        url: Url,
        timeout: float,
        tls: tuple[str, str, str],
        password: str = "",
        secrets: Iterable[str] = (),
        ssh: Ssh | None = None,
    ) -> None:
        self.name = f"{what} at {url.netloc}"
        user, _, own_password = map(unquote, (url.auth or "").partition(":"))
        password = password or own_password
        login = b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
        self._headers = {"user-agent": "tailrace"} | ({"authorization": f"Basic {login}"} if login else {})
        # An answer may quote the request. A short parameter, such as v=2, is no secret.
        parameters = [value for _, value in parse_qsl(url.query or "") if len(value) > 7]
        path = url.path if url.path and len(url.path) > 7 else ""
        self._secrets = [password or user, login, url.query or "", path, *parameters, *secrets]
        host = url.host or ""
        self._pool = (
            urllib3.HTTPSConnectionPool(host, url.port or 443, timeout=timeout, ssl_context=_context(*tls))
            if url.scheme == "https"
            else urllib3.HTTPConnectionPool(host, url.port or 80, timeout=timeout)
        )
        self._timeout = timeout
        if ssh:
            _tunnel(self._pool, ssh, timeout)

    def post(self, target: str, body: bytes, headers: Callable[[], Mapping[str, str]]) -> Answer:
        """The first answer that does not ask for another attempt."""
        pauses = iter(PAUSES)
        failure: TailraceError
        while True:
            try:
                answer = self.request("POST", target, body, headers())
            except Unavailable as error:
                failure, wait = error, 0.0
            else:
                if not is_passing(answer):
                    return answer
                failure, wait = self.failure(answer), answer.wait
            pause = next(pauses, None)
            time.sleep(min(max(pause or 0, wait), LONGEST_PAUSE))
            if pause is None:
                raise failure

    def request(self, method: str, target: str, body: bytes | None, headers: Mapping[str, str]) -> Answer:
        with self._explained():
            response = self._pool.urlopen(
                method,
                target,
                body,
                self._headers | {name.lower(): value for name, value in headers.items()},
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
            said = response.read(_LONGEST_ANSWER, decode_content=False)
            if len(said) == _LONGEST_ANSWER:
                response.close()
            response.release_conn()
        wait = 0.0
        with suppress(InvalidHeader, ValueError, OverflowError):
            wait = Retry().get_retry_after(response) or 0.0
        return Answer(response.status, said, wait)

    def connect(self) -> None:
        """Reach the server and check its certificate, with no request."""
        pool = self._pool
        made = pool.ConnectionCls(pool.host, pool.port, timeout=self._timeout, **pool.conn_kw)
        with self._explained(), closing(made) as connection:
            connection.connect()

    def close(self) -> None:
        self._pool.close()

    def words(self, answer: Answer) -> str:
        said = scrubbed(answer.body[:65_536].decode(errors="replace"), self._secrets)[:300]
        return f"{self.name} answered {answer.status}{': ' if said else ''}{said}"

    def failure(self, answer: Answer) -> TailraceError:
        """For an answer that is about the server or our access, not about what was sent."""
        if is_passing(answer):
            return Unavailable(self.words(answer), "Check the server.")
        if 300 <= answer.status < 400:
            return TailraceError(f"{self.name} answered with a redirect", "Give the URL that it leads to.")
        what = "the credentials" if answer.status in (401, 403, 407) else "the URL"
        return TailraceError(self.words(answer), f"Check {what}.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        token = _ours.set(True)
        try:
            yield
        except (HTTPError, OSError) as error:
            cause: BaseException = error
            while inner := cause.__cause__ or next((a for a in cause.args if isinstance(a, Exception)), None):
                cause = inner
            why = scrubbed(getattr(cause, "strerror", None) or str(cause), self._secrets)[:200]
            if isinstance(cause, ssl.CertificateError):
                raise TailraceError(
                    f"{self.name} has a certificate that cannot be trusted: {why}",
                    "Give the file of its authority, and use a host name that the certificate holds.",
                ) from None
            raise Unavailable(
                f"{self.name} cannot be reached: {why}", "Check the URL and the server."
            ) from None
        finally:
            _ours.reset(token)


def is_passing(answer: Answer) -> bool:
    return answer.status >= 500 or answer.status in _BUSY


def _tunnel(pool: urllib3.HTTPConnectionPool, ssh: Ssh, timeout: float) -> None:
    """Replaces only the making of sockets, as urllib3's own SOCKS support does."""
    dial = partial(tunnels.dial, ssh, pool.host, pool.port or 0, timeout)
    pool.ConnectionCls = type("Tunnelled", (pool.ConnectionCls,), {"_new_conn": lambda _: dial()})


def _context(authority: str, certificate: str, key: str) -> ssl.SSLContext:
    files = authority
    try:
        context = ssl.create_default_context(cafile=authority or None)
        if certificate:
            files = f"{certificate} and {key}"
            context.load_cert_chain(certificate, key, password="")  # or it would ask on the terminal
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"Cannot use {files} for TLS: {getattr(error, 'strerror', None) or error}",
            "Give PEM files, the key unencrypted, at paths that every executor can read.",
        ) from None
    return context
