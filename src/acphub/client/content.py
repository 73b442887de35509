"""What a prompt is made of."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import MAX_LINE_BYTES, MIB
from acphub.protocol.updates import ContentBlock, text_block

#: Text, a file to attach, or an ACP content block.
Content: TypeAlias = str | Path | ContentBlock | Json

#: In base64 a file grows by a third, and must still fit in one message.
MAX_FILE_BYTES = MAX_LINE_BYTES * 3 // 4 - MIB

# The image formats that models take. Any other image is an ordinary file to them.
_IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})


def to_blocks(content: Content) -> Sequence[ContentBlock | Json]:
    if isinstance(content, Path):
        return file_blocks(content)
    return [text_block(content) if isinstance(content, str) else content]


def file_blocks(path: Path) -> list[ContentBlock]:
    """A file's content as an image, a sound or an embedded resource, so that it travels.

    Raises `OSError`, and `ValueError` for a file too large for a prompt.
    """
    import mimetypes

    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(
            f"{path} is over the limit of {MAX_FILE_BYTES // MIB} MiB for an attachment. "
            "Name its path in the prompt, and the agent will read it."
        )
    mimetypes.add_type("image/webp", ".webp")  # Python 3.11 does not know it.
    mime_type = mimetypes.guess_type(path)[0] or "application/octet-stream"
    uri = path.absolute().as_uri()
    if mime_type in _IMAGE_TYPES:
        return [ContentBlock("image", data=_base64(data), mime_type=mime_type, uri=uri)]
    if (text := _text(data)) is not None:
        return [ContentBlock("resource", resource={"uri": uri, "text": text})]
    # Some agents skip sounds and binary resources. With the link they can open the file.
    link = ContentBlock("resource_link", uri=uri, name=path.name, mime_type=mime_type)
    if mime_type.startswith("audio/"):
        return [link, ContentBlock("audio", data=_base64(data), mime_type=mime_type)]
    resource = {"uri": uri, "mimeType": mime_type, "blob": _base64(data)}
    return [link, ContentBlock("resource", resource=resource)]


def _text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
