"""The files that go with a prompt."""

from collections.abc import Iterable
from pathlib import Path

from acphub.cli.common import Failure
from acphub.client.content import Content, file_blocks


def attachments(paths: Iterable[Path]) -> list[Content]:
    try:
        return [block for path in paths for block in file_blocks(path)]
    except OSError as error:
        raise Failure(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise Failure(str(error)) from None
