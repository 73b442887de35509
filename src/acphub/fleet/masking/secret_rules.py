"""What a secret looks like inside JSON text.

The rules read encoded JSON, so that nothing is decoded on the way out. A line break is `\\n` there,
and a quote is `\\"` behind one or more backslashes. No rule takes half of an escape, or a quote
that ends a string, so masking leaves the JSON valid.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from acphub.fleet.masking.fingerprints import Fingerprint, in_json


class Rule(NamedTuple):
    """Both patterns are tried where a trigger starts, and their group 1 is what to mask."""

    #: For Hyperscan, which has no lookaround, and is much faster with several simple ones.
    triggers: list[bytes]
    #: Its last group takes part only if what follows the value confirms that it is a secret.
    whole: re.Pattern[bytes]
    #: If this reaches the end of a text, more text could make it a secret.
    unfinished: re.Pattern[bytes]
    #: Group 1 is a block of base64 lines, and only those are masked.
    is_block: bool = False
    #: Must also hold for group 1 of `whole`.
    confirms: Callable[[bytes], bool] | None = None


# An escape or a colour code ends in a letter, yet a word starts after it.
_WORD_START = r"(?:(?<![A-Za-z0-9+])|(?<=\\[nrt])|(?<=[0-9\[]m)|(?<=\\n\+)|(?<=\"\+))"
_TOKEN = r"[A-Za-z0-9_-]"
_BASE64 = r"[A-Za-z0-9+/=]"
_CREDENTIAL = r"[A-Za-z0-9_.~+/=-]"
_DOUBLE_QUOTE = r"\\(?:\\\\){0,3}\""
_QUOTE = rf"(?:{_DOUBLE_QUOTE}|')"
_BARE = r"[^\s\"'`\\,;&<>(){}\[\]]"
_WORD = rf"{_BARE}{{1,128}} "
_WORDS = rf"(?:{_WORD}){{0,8}}?"
_IN_BARE_WORD = r"[^\s\"'`\\;&|<>]|\\\\[^\s\"\\]"
_IN_DOUBLE_QUOTES = r"[^\"\\\n]|\\\\[^\"\\\n]"
_IN_SINGLE_QUOTES = r"[^'\"\\\n]|\\\\"
# What parts two arguments, on a line or in an array; and the rest of one command, as far as needed.
_NEXT_ITEM = r"\", ?\"(?![^\"]{0,256}\" ?:)"
_NEXT = rf"(?: +|{_NEXT_ITEM})"
_ARGUMENTS = rf"(?:[^\"\\\n|]|\\\\\\n|\\[\\\"]|{_NEXT_ITEM}){{0,400}}?"
_PASSWORD = r"(?i:passw(?:or)?d|passphrase|[_-]pass|[_-]pwd)"
_KEY = (
    r"(?:(?i:secret|token|credentials?|cookie|secret_key_base"
    r"|(?:api|access|account|auth|secret|private|signing|encryption|license|master)[_-]?key)"
    r"|_KEY|_auth|-key-data)"
)
_HINT = rf"(?:{_KEY}|PASSWORD|_PAT|\"auth|(?i:api key))"
_GAP = r"(?: |\\t|\\u001b\[[0-9;]*[mK])*"
# What joins a name to its value: in code, data and bold Markdown, or from Kubernetes' `name:`.
_IS = (
    rf"(?:{_QUOTE}\]?|\*\*)?{_GAP}"
    rf"(?:: &?[Ss]tr(?:ing)? ?=|:=|=>|[:=](?:\*\*)?|\\n +value:){_GAP}"
)
# For triggers, which would be ten times slower with that: its usual forms, and how others start.
_USUALLY_IS = rf"(?:{_QUOTE}\]?)? ?(?::=|=>|[:=]) ?"
_ODD_JOINER = r"(?:(?:\\\"|')?[:= ]{0,3}(?:\*\*|  |\\[tu])|\\n +value|: &?[Ss]tr)"
_HAS_DIGIT = rf"(?={_BARE}{{0,64}}?\d)"
_NOT_VARIABLE = r"(?!\$[{(A-Za-z_]|\{\{|<|\*\*\*|\[masked\]|[),])"
_NOT_MASKED = r"(?!\[masked\])"
_NOT_CODE = (
    r"(?!(?i:none|null|nil|true|false|undefined|bool|int|str(?:ing)?|bytes|optional|await|new|lambda)\b"
    r"|[a-z_]+\.[A-Za-z_]|[A-Za-z_]*(?i:passw(?:or)?d)(?![\w!@#$%^*]))"
)


def _rule(
    lead: str,
    unit: str,
    least: int,
    *,
    start: str = "",
    check: str = "",
    end: str = "",
    triggers: Sequence[str] = (),
) -> Rule:
    """`lead` stays readable. The secret follows it, and is at least `least` of `unit`."""
    return Rule(
        [each.encode() for each in triggers or [f"{lead}(?:{unit})"]],
        re.compile(f"{start}{lead}{check}((?:{unit}){{{least},}}+)({end})?".encode()),
        re.compile(rf"{start}{lead}((?:{unit})++)".encode()),
    )


def _named(name: str, value: str) -> list[str]:
    """The triggers for `name`, `_IS` and a value that starts so."""
    return [f"{name}{_USUALLY_IS}{value}", f"{name}{_ODD_JOINER}"]


def _assignments(name: str, least: int) -> list[Rule]:
    """The ways to give `name` a quoted value."""
    in_json = r"[^\"\\\n]|\\."
    rule = partial(_rule, least=least, check=_NOT_VARIABLE)
    quoted = _named(name, _QUOTE)
    return [
        rule(rf'{name}"(?:,\s?"value")?\s?:\s?"', in_json),
        rule(name + _IS + _DOUBLE_QUOTE, _IN_DOUBLE_QUOTES, triggers=quoted),
        rule(rf"{name}{_IS}'", _IN_SINGLE_QUOTES, triggers=quoted),
    ]


def _argument(programs: str, lead: str) -> list[Rule]:
    """The argument, quoted or not, that follows `lead` on the command line of one of `programs`."""
    return _word(f"(?:{programs})(?={_NEXT}){_ARGUMENTS}(?:{lead})", f'(?:{programs})[ "]')


def _word(lead: str, trigger: str, check: str = "") -> list[Rule]:
    """The shell word after `lead`."""
    rule = partial(_rule, least=1, triggers=[trigger])
    return [
        rule(lead, _IN_BARE_WORD, check=rf"(?!-){check}{_NOT_VARIABLE}"),
        rule(lead + _DOUBLE_QUOTE, _IN_DOUBLE_QUOTES, check=_NOT_VARIABLE),
        rule(lead + "'", _IN_SINGLE_QUOTES, check=_NOT_MASKED),
    ]


def _piped() -> list[Rule]:
    """What is echoed into a program that reads a password. Only what follows gives it away."""
    lead = rf"(?:echo(?: -[ne]{{1,2}})?|printf(?: {_QUOTE}%s(?:\\\\n)?{_QUOTE})?) "
    reader = (
        rf"(?:sudo(?: {_BARE}{{1,32}}){{0,4}}? (?:-[a-zA-Z]*S|--stdin)"
        rf"|{_ARGUMENTS}(?:chpasswd|passwd|kinit|--password-stdin|--passphrase-fd|--with-token))"
    )
    rules = []
    for quote, unit in (
        ("", _IN_BARE_WORD),
        (_DOUBLE_QUOTE, _IN_DOUBLE_QUOTES),
        ("'", _IN_SINGLE_QUOTES),
    ):
        value = rf"{lead}{quote}{_NOT_VARIABLE}((?:{unit}){{1,256}}+)"
        so_far = rf"(?:{quote} ?(?:\|[^\"\\\n|]{{0,120}})?)?\Z"
        whole = re.compile(rf"{value}({quote} ?\| ?{reader})".encode())
        rules.append(Rule([b"echo ", b"printf "], whole, re.compile((value + so_far).encode())))
    return rules


def _private_key() -> Rule:
    # Between its lines may stand line numbers, diff marks, or the commas of a JSON array.
    lead = r"-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
    line = rf"{_BASE64}{{40,}}+"
    gap = r"(?:(?!-----END)[^\n])"
    lines = rf"{gap}{{0,160}}?{line}(?:{gap}{{1,40}}?{line})*+"
    last_line = rf"(?:{gap}{{1,120}}+(?=-----END)|(?:\\+[rn])++{_BASE64}++)?"
    return Rule(
        [lead.encode()],
        re.compile(f"{lead}({lines}{last_line})()".encode()),
        re.compile(rf"{lead}((?:{lines})?+{gap}{{0,200}}+)".encode()),
        is_block=True,
    )


def exact(secret: Fingerprint) -> Rule:
    """The rule for one known secret."""
    start = in_json(secret.start)
    character = rb'[^"\\\n%s]|\\["\\]' % (b"" if secret.has_spaces else b" ")
    return Rule(
        [b"".join(b"\\x%02x" % byte for byte in start)],
        re.compile(b"(%s.{%d})()" % (re.escape(start), secret.rest)),
        re.compile(rb"(%s(?:%s){0,%d}+)\Z" % (re.escape(start), character, secret.rest - 1)),
        confirms=secret.fits,
    )


#: Programs, and the options after which each takes a password.
_PASSWORD_OPTIONS = {
    "redis-cli|valkey-cli|redis-benchmark": r"-a\b|--pass\b",
    "sqlcmd|bcp|osql|isql|tsql|ipmitool|mosquitto_[ps]ub|zip": "-P",
    "mongo[a-z]*|cqlsh|cypher-shell|sshpass": "-p",
    "(?:docker|podman|buildah|skopeo|registry|az|oc|cf) login": "-p",
    "ldap(?:search|add|modify|delete|whoami|passwd)|add-(?:generic|internet)-password": "-w",
    "ssh-keygen": "-[NP]",
    "openssl": r"-k\b",
}
_LONG_OPTION = r"-(?:password|passphrase|(?:store|key|require)pass)"
_SETTING = r"(?:vault login|ConvertTo-SecureString|set aws_secret_access_key)"

RULES = [
    _private_key(),
    # Keys that their issuers mark with a prefix.
    _rule(r"(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|GOCSPX-|whsec_)", _TOKEN, 12),
    _rule(r"(?:[sr]k_(?:live|test)_|shp(?:at|ss)_|do[opr]_v1_|AGE-SECRET-KEY-)", _TOKEN, 12),
    _rule(r"sk-", _TOKEN, 16, start=_WORD_START),
    _rule(r"(?:npm_|hf_|gsk_|xai-|pplx-)", "[A-Za-z0-9]", 30, start=_WORD_START),
    _rule(r"acphub_", _TOKEN, 43),
    _rule(r"pypi-Ag", _TOKEN, 30),
    _rule(r"AIza", _TOKEN, 30, start=_WORD_START),
    _rule(r"(?:ya29|SG|hvs)\.", r"[A-Za-z0-9_.-]", 24, start=_WORD_START, check=_HAS_DIGIT),
    _rule(r"(?:AKIA|ASIA)", "[A-Z0-9]", 16, start=_WORD_START),
    _rule(r"S[UAO]A", "[A-Z2-7]", 55, start=_WORD_START),  # a NATS seed
    _rule(r"eyJ", r"[A-Za-z0-9_.-]", 20, start=_WORD_START, check=rf"(?={_TOKEN}{{8,256}}+\.)"),
    _rule(r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/", r"[A-Za-z0-9/_-]", 16),
    # URLs and headers.
    Rule(
        [rb"://[^\s/:\"\\]{0,128}:[^\s/\"\\]"],
        re.compile(rb"://[^\s/:\"\\]{0,128}:([^\s/\"\\]{1,512})(@)"),
        re.compile(rb"://[^\s/:\"\\]{0,128}:([^\s/\"\\]{1,512})\Z"),
    ),
    _rule(r"(?:nats|tls)://", r"[^\s/:@\"\\]", 1, end="@"),
    _rule(r"https?://", "[A-Za-z0-9_]", 24, end="[@:]"),
    _rule(r"[?&](?i:key|sig|signature|x-amz-signature|code)=", r"[A-Za-z0-9_.~+/=%-]", 16),
    _rule(
        r"(?i:bearer) ", _CREDENTIAL, 12, check=rf"(?={_CREDENTIAL}{{0,64}}?[\d_-]|.[a-z]*[A-Z])"
    ),
    _rule(r"(?i:authorization)[\\\"':= ]{1,12}(?i:basic|bearer|token) ", _CREDENTIAL, 4),
    _rule(r"Cookie: [\w.-]+=", r"[^\"'`\\\n]", 8, check=_NOT_VARIABLE),
    # Commands and files that have a place for a password.
    _rule(rf" (?:-u|--user) {_QUOTE}?[A-Za-z][\w.@-]*:", _BARE, 1, check=rf"(?!//){_NOT_VARIABLE}"),
    *(
        rule
        for programs, options in _PASSWORD_OPTIONS.items()
        for rule in _argument(programs, rf"{_NEXT}(?:{options}){_NEXT}?")
    ),
    # After a space, these take a database's or an archive's name.
    *_argument("mysql[a-z]*|mariadb[a-z-]*|7z[ar]?|unrar", rf"{_NEXT}-p"),
    *_argument("smbclient|rpcclient|lftp", rf"{_NEXT}-[Uu]{_NEXT}?{_BARE}{{1,64}}?[%,]"),
    *_argument("sqlplus|expdp|impdp", rf"{_NEXT}\w+/"),
    *_argument("htpasswd", rf"{_NEXT}-\w*b\w* {_WORD}{_WORD}"),
    *_argument("rabbitmqctl", rf" (?:add_user|change_password) {_WORD}"),
    *_argument("redis-cli|valkey-cli", rf"{_NEXT}(?i:auth|requirepass){_NEXT}"),
    *_argument("nmcli", rf"{_NEXT}(?:password|wifi-sec\.psk){_NEXT}"),
    *_argument("openssl", rf"{_NEXT}pass:"),
    *_argument("xfreerdp", rf"{_NEXT}/p:"),
    *_argument("sudo", r" -\w*S[^\"\\\n<]{0,200}<<< ?"),
    *_word(_LONG_OPTION + f"(?:=|{_NEXT})", _LONG_OPTION, _NOT_CODE),
    *_word(_SETTING + _NEXT, _SETTING),
    *_piped(),
    _rule(
        r"(?i:password) (?:is|to):? [`']?",
        r"[^\s\"'`\\]",
        6,
        check=rf"{_NOT_VARIABLE}{_HAS_DIGIT}",
    ),
    _rule(
        rf"(?:machine {_WORD}login {_WORD}password |;P(?i:wd)=|<[Pp]assword>)",
        _BARE,
        4,
        check=_NOT_VARIABLE,
        triggers=["machine ", ";P(?i:wd)=", "<[Pp]assword>"],
    ),
    _rule(r"(?:PASSWORD|IDENTIFIED BY) '", r"[^'\"\\\n]", 4, check=_NOT_VARIABLE),
    # Values with telling names.
    *_assignments(_PASSWORD, 1),
    *_assignments(_KEY, 8),
    # A name that only hints at a secret counts if its value looks like one.
    _rule(
        rf"{_HINT}(?:_[A-Z0-9]{{1,16}}){{0,3}}(?:{_IS}| is (?=[\\'`])|{_QUOTE}, )(?:{_QUOTE}|`)?",
        r"[A-Za-z0-9_+/=-]",
        12,
        check=r"(?!/|[a-z]+[_/-])(?=[\w+/-]{0,64}?(?:\d[A-Za-z]|[A-Za-z]\d))",
        triggers=[
            *_named(_HINT, r"(?:[\\'`]|[\w+=-]{8})"),
            rf"{_HINT}(?:_[A-Z0-9]| is [\\'`]|{_QUOTE}, )",
        ],
    ),
    _rule(
        r"(?:PASSW(?:OR)?D|PASSPHRASE|_PASS|_PWD|SECRET|TOKEN|_KEY|APIKEY)=",
        r"[^\s\"'`\\]",
        4,
        check=_NOT_VARIABLE,
    ),
    _rule(
        rf"{_PASSWORD}{_IS}`?",
        _BARE,
        4,
        check=_NOT_VARIABLE + _NOT_CODE,
        end=r"(?![(\[])",
        triggers=_named(_PASSWORD, rf"(?:`|{_BARE})"),
    ),
    _rule(
        rf"(?:{_KEY}{_IS}|--(?:token|api-key|secret) )",
        _BARE,
        8,
        check=rf"{_NOT_VARIABLE}{_NOT_CODE}(?:{_HAS_DIGIT}|(?=[A-Za-z+/]{{24}}))",
        end=r"(?![(\[])",
        triggers=[*_named(_KEY, _BARE), "--(?:token|api-key|secret) "],
    ),
]
