"""Replaces invalid Unicode in a server's JSON with U+FFFD before the SDK parses it.

The SDK rejects a whole message for one lone surrogate, which a JavaScript server sends whenever
it truncates a string inside an emoji.
"""

import codecs
import re
from collections.abc import AsyncIterator, Buffer

import httpx2

JSON_ENCODING = "perdure_mcp_json"

_HEX = "[0-9a-fA-F]"
_ESCAPE = re.compile(
    rf"\\(?:\\|u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
    rf"|(?P<lone>u[dD][89a-fA-F]{_HEX}{{2}}))"
)
_ESCAPE_CHARACTERS = "\\u0123456789abcdefABCDEF"


class _JsonDecoder(codecs.IncrementalDecoder):
    def __init__(self, errors: str = "strict") -> None:
        super().__init__(errors)
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending: list[str] = []

    def decode(self, input: Buffer, final: bool = False) -> str:
        text = self._utf8.decode(input, final)
        # An escape sequence or a surrogate pair may continue in the next chunk.
        complete_prefix = text if final else text.rstrip(_ESCAPE_CHARACTERS)
        if not (complete_prefix or final):
            self._pending.append(text)
            return ""
        decodable_text = "".join([*self._pending, complete_prefix])
        self._pending = [text[len(complete_prefix) :]]
        return _ESCAPE.sub(lambda match: "\\ufffd" if match["lone"] else match[0], decodable_text)


class _SanitizedStream(httpx2.AsyncByteStream):
    def __init__(self, source: httpx2.Response) -> None:
        self._source = source

    async def __aiter__(self) -> AsyncIterator[bytes]:
        decoder = _JsonDecoder()
        async for chunk in self._source.aiter_bytes():
            yield decoder.decode(chunk).encode()
        yield decoder.decode(b"", final=True).encode()

    async def aclose(self) -> None:
        await self._source.aclose()


async def sanitize_response(response: httpx2.Response) -> None:
    """An httpx response hook that decodes the body as `JSON_ENCODING`."""
    source = httpx2.Response(
        response.status_code,
        headers=response.headers.copy(),
        stream=response.stream,
        request=response.request,
    )
    response.headers.pop("content-encoding", None)  # `source` decompresses the body.
    response.stream = _SanitizedStream(source)


def _find_codec(name: str) -> codecs.CodecInfo | None:
    """Look up `JSON_ENCODING`. The SDK's stdio transport accepts a decoder only by codec name."""
    if name != JSON_ENCODING:
        return None
    utf8 = codecs.lookup("utf-8")
    return codecs.CodecInfo(utf8.encode, utf8.decode, incrementaldecoder=_JsonDecoder, name=name)


codecs.register(_find_codec)
