"""uvicorn's HTTP/1.1, with a limit on what precedes the body, and with its own refusals in JSON like all others."""

from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from daskrec.serving.responses import Response, refusal
from daskrec.serving.schemas import MAX_HEAD_BYTES, MAX_QUERY_BYTES, QUERY_TOO_LONG


class LimitedProtocol(HttpToolsProtocol):
    """uvicorn would keep a URL or a header of any length in memory, before the application can check the token."""

    _head_bytes: int | None = None  # received while a request's URL and headers are incomplete

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = -1

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._head_bytes is None or self.transport.is_closing():
            return
        # The first piece is not counted, because it may begin with the body of the request before.
        self._head_bytes = 0 if self._head_bytes < 0 else self._head_bytes + len(data)
        if self._head_bytes > MAX_HEAD_BYTES:
            self._refuse(refusal(431, f"The URL and the headers may have at most {MAX_HEAD_BYTES:,} bytes."))

    def send_400_response(self, msg: str) -> None:
        self._refuse(refusal(400, "This is not an HTTP/1.1 request with one Host header and a percent-encoded URL."))

    def _refuse(self, response: Response) -> None:
        if len(getattr(self, "url", b"")) > MAX_QUERY_BYTES:
            response = refusal(414, QUERY_TOO_LONG)
        headers = (*response.headers, (b"content-length", b"%d" % len(response.body)), (b"connection", b"close"))
        status = f"HTTP/1.1 {response.status} {HTTPStatus(response.status).phrase}".encode()
        self.transport.write(b"\r\n".join([status, *map(b": ".join, headers), b"", response.body]))
        self.transport.close()
