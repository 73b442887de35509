"""Text as the index sees it.

SQLite's `unicode61` tokenizer splits at punctuation and folds case and accents. What it misses is
prepared here, for texts and queries alike: scripts without spaces, the parts of camelCase, and the
letters that fold to several, as `ß` does, or that are newer than it.
"""

import re
import unicodedata
from itertools import filterfalse

TOKENIZER = "unicode61 remove_diacritics 2"

#: Scripts written without spaces. Each character is a token, so any run of them is a phrase.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar, Khmer
    "\u3005-\u3007\u3040-\u31ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
    "\uac00-\ud7af"  # Korean has spaces, but its particles join the word before.
)
# The tokenizer knows Unicode 6.1, and takes later symbols and icon fonts' glyphs for letters.
_PICTURES = "\u20a0-\u20cf\u2300-\u23ff\u2b00-\u2bff\ue000-\uf8ff\U0001f000-\U0001faff"
# Such wide classes take milliseconds to compile, so they are left to the first use.
_SPECIAL = f"[{UNSPACED}{_PICTURES}]+"

_COLOUR = re.compile("\x1b\\[[0-?]*[ -/]*[@-~]")

#: The first letter of each later part of `parseHTTPHeader`.
HUMP = re.compile("[A-Z](?:(?<=[a-z0-9].)|(?<=[A-Z].)(?=[a-z]{2}))")
_WORDS_ONLY = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))
# A token that no query can hold, so that no phrase runs from one identifier into the next.
_BETWEEN_IDENTIFIERS = " \ue000 "
_MAX_IDENTIFIER = 80

_MIN_BLOB = 256
_BLOB = re.compile(rb"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{%d,}" % _MIN_BLOB)
_BLOB_ALPHABET = bytes(bytes([byte]).isalnum() or byte in b"+/" for byte in range(256))


def readable(text: str) -> str:
    """`text` in composed form, with spaces for terminal colours, so that offsets still hold."""
    if "\x1b" in text:
        text = _COLOUR.sub(lambda colour: " " * len(colour[0]), text)
    return unicodedata.normalize("NFC", text)


def spaced(text: str) -> str:
    """Readable text with a space wherever a token ends that the tokenizer would not see."""
    if text.isascii():
        return text
    picture = re.compile(f"[{_PICTURES}]")
    return re.sub(_SPECIAL, lambda run: f" {' '.join(picture.sub(' ', run[0]))} ", text)


def split_humps(text: str) -> str:
    return HUMP.sub(lambda hump: " " + hump[0], text)


def columns(text: str) -> tuple[bytes, str]:
    """What to index: the words, and each camelCase identifier once more, in parts.

    So `github` and `hub` both find `GitHub`. Base64 is left out: it is all words that occur once.
    """
    text = spaced(readable(text))
    words = text.encode()
    if b"\1" * _MIN_BLOB in words.translate(_BLOB_ALPHABET):
        words = _BLOB.sub(b" ", words)
    mixed = filterfalse(bytes.islower, set(words.translate(_WORDS_ONLY).split()))
    identifiers = filter(HUMP.search, map(bytes.decode, mixed))
    short = [identifier for identifier in identifiers if len(identifier) <= _MAX_IDENTIFIER]
    parts = split_humps(_BETWEEN_IDENTIFIERS.join(short))
    if text.isascii():
        return words, parts
    return words.decode().casefold().encode(), parts.casefold()
