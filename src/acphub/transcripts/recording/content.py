"""The agents' many spellings of text and attachments, as ACP content."""

import re
from typing import Any

import msgspec

from acphub.protocol.framer import LineDecoder
from acphub.protocol.updates import ContentBlock, text_block

_DATA_URL = re.compile(r"data:([\w.+/-]+);base64,")
_documents = LineDecoder[Any]()


def string(value: object) -> str:
    """`value`, which the format says is a string. Nothing else may reach a journal as one."""
    if not isinstance(value, str):
        raise TypeError("expected a string")
    return value


def blocks(content: Any) -> list[ContentBlock]:
    """The text and attachments in a string, a part or a list of parts."""
    if isinstance(content, str):
        return [text_block(content)] if content else []
    parts = content if isinstance(content, list) else [content]
    return [block for part in parts if (block := _block(part)) is not None]


def result_blocks(result: Any) -> list[ContentBlock]:
    """As `blocks`, but a result in no known shape is kept as JSON."""
    return blocks(result) or ([text_block(msgspec.json.encode(result).decode())] if result else [])


def embedded_json(text: Any) -> Any:
    """The object that a string holds as JSON, or else the string."""
    if isinstance(text, str) and text.startswith("{"):
        value = _documents.decode(text.encode())
        if isinstance(value, dict):
            return value
    return text


def _block(part: Any) -> ContentBlock | None:
    if isinstance(part, str):
        return text_block(part) if part else None
    if not isinstance(part, dict):
        return None
    if isinstance(text := part.get("text"), str):
        return text_block(text) if text else None
    match part:
        case (
            {"source": {"type": "base64", "data": str(data), "media_type": str(mime_type)}}
            | {"inlineData": {"data": str(data), "mimeType": str(mime_type)}}
            | {"data": str(data), "mimeType": str(mime_type)}
        ):
            return _media(data, mime_type)
        case (
            {"image_url": str(url) | {"url": str(url)}}
            | {"imageUrl": {"url": str(url)}}
            | {"source": {"url": str(url)}}
            | {"fileData": {"fileUri": str(url)}}
            | {"url": str(url)}
            | {"uri": str(url)}
        ):
            if inline := _DATA_URL.match(url):
                return _media(url[inline.end() :], inline[1])
            return ContentBlock("resource_link", uri=url, name=url.rpartition("/")[2] or url)
    return None


def _media(data: str, mime_type: str) -> ContentBlock:
    kind = mime_type.partition("/")[0]
    if kind in ("image", "audio"):
        return ContentBlock(kind, data=data, mime_type=mime_type)
    return ContentBlock(
        "resource", resource={"uri": "attachment:", "blob": data, "mimeType": mime_type}
    )
