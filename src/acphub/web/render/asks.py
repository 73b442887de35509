"""The form with which a person answers a permission or elicitation request."""

from html import escape
from typing import Any

from acphub.conversation import describe
from acphub.conversation.items import Ask
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import KIB
from acphub.protocol.permissions import REQUEST_PERMISSION, options_of
from acphub.web.render.code import text_html
from acphub.web.render.markdown import link_start
from acphub.web.render.tools import ToolView

MAX_DETAIL_CHARACTERS = 128 * KIB

_QUESTIONS = {
    "execute": "Run this command?",
    "edit": "Make this edit?",
    "delete": "Delete this?",
    "move": "Move this?",
    "read": "Read this?",
    "fetch": "Fetch this?",
    "switch_mode": "Switch mode?",
}
_INPUT_TYPES = {"email": "email", "uri": "url", "date": "date"}
# `answers.js` checks these: HTML has none for lists, and its own differ from JSON Schema's.
_RULES = {
    "pattern": "data-pattern",
    "minLength": "data-min-length",
    "maxLength": "data-max-length",
    "minItems": "data-min-items",
    "maxItems": "data-max-items",
}
# The plain yes and no come first, since the others' labels can be long.
_RANKS = {"allow_once": 0, "reject_once": 1}


def ask_form(ask: Ask) -> str:
    parts = _permission(ask) if ask.method == REQUEST_PERMISSION else _elicitation(ask)
    heading, detail, buttons = parts
    return (
        f'<form class="ask-form" data-ask="{escape(ask.ask)}" aria-label="{heading}">'
        f'<h2>{heading}</h2><div class="detail" tabindex="0">{detail}</div>'
        f'<div class="choices">{buttons}</div></form>'
    )


def _permission(ask: Ask) -> tuple[str, str, str]:
    kind = ask.tool.kind if ask.tool else "other"
    title = _text(describe.ask_title(ask)[:KIB])
    detail, size = [f"<p>{title}</p>"] * (kind != "execute"), 0
    for piece in ToolView(ask.tool).body("") if ask.tool else ():
        if (size := size + piece.size) > MAX_DETAIL_CHARACTERS:
            detail.insert(0, '<p class="warning">This request is too long to show in full.</p>')
            break
        detail.append(piece.html())
    options = options_of(ask.params)
    options.sort(key=lambda option: _RANKS.get(str(option.get("kind")), len(_RANKS)))
    buttons = "".join(map(_option_button, options))
    if any(str(option.get("kind")).startswith("reject") for option in options):
        buttons += (
            '<button type="button" class="plain-button" data-explain>Refuse and say why…</button>'
        )
    return _QUESTIONS.get(kind, "Allow this?"), "".join(detail), buttons


def _option_button(option: Json) -> str:
    name = str(option.get("name") or option["optionId"])
    attributes = {
        "name": "optionId",
        "value": option["optionId"],
        "class": "primary" if option.get("kind") == "allow_once" else "secondary",
        "title": name[:KIB],
    }
    return f"<button {_attributes(attributes)} data-once><span>{_text(name)}</span></button>"


def _elicitation(ask: Ask) -> tuple[str, str, str]:
    detail = f'<p class="plain">{_text(describe.ask_title(ask))}</p>'
    if url := ask.params.get("url"):
        detail += f"<p>{link_start(str(url))}{_text(url)}</a></p>"
    schema = _object(ask.params.get("requestedSchema"))
    for name, field in _object(schema.get("properties")).items():
        detail += _field(name, _object(field), name in _list(schema.get("required")))
    buttons = (
        '<button name="action" value="accept" class="primary" data-once>'
        f"{'Continue' if url else 'Send'}</button>"
        '<button name="action" value="decline" class="secondary" data-once formnovalidate>'
        "Decline</button>"
    )
    return "The agent has a question", detail, buttons


def _field(name: str, field: Json, required: bool) -> str:
    is_list, default = field.get("type") == "array", field.get("default")
    item = _object(field.get("items")) if is_list else field
    kind = str(item.get("type", "string"))
    common: Json = {"data-field": name, "data-type": kind}
    common |= {html: (item | field).get(key) for key, html in _RULES.items()}
    if is_list:
        common |= {"data-list": True, "data-required": required}
        common["data-min-items"] = field.get("minItems", int(required))
    title = _text(field.get("title") or name) + _hint(field)
    if choices := _choices(item):
        common |= {"type": "checkbox" if is_list else "radio", "name": f"field:{name}"}
        common["required"] = required and not is_list
        chosen = _list(default) if is_list else [default]
        rows = "".join(
            _box(
                common | {"value": _plain(choice["const"]), "checked": choice["const"] in chosen},
                _text(choice.get("title") or choice["const"]) + _hint(choice),
            )
            for choice in choices
        )
        return f"<fieldset><legend>{title}</legend>{rows}</fieldset>"
    if is_list:
        lines = escape("\n".join(map(_plain, _list(default))))
        control = (
            f'<textarea {_attributes(common)} placeholder="One on each line">{lines}</textarea>'
        )
    elif kind == "boolean":
        return _box(common | {"type": "checkbox", "checked": default is True}, title)
    else:
        common |= {"type": _INPUT_TYPES.get(str(field.get("format")), "text"), "required": required}
        if kind in ("number", "integer"):
            common |= {"type": "number", "step": "any" if kind == "number" else 1}
            common |= {"min": field.get("minimum"), "max": field.get("maximum")}
        control = f"<input {_attributes(common | {'value': default})}>"
    return f'<label class="field"><span>{title}</span>{control}</label>'


def _box(attributes: Json, html: str) -> str:
    return f'<label class="check"><input {_attributes(attributes)}><span>{html}</span></label>'


def _attributes(values: Json) -> str:
    return " ".join(
        name if value is True else f'{name}="{escape(str(value))}"'
        for name, value in values.items()
        if value is not None and value is not False
    )


def _plain(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _choices(field: Json) -> list[Json]:
    titled = map(_object, _list(field.get("oneOf")) or _list(field.get("anyOf")))
    plain = [{"const": value} for value in _list(field.get("enum"))]
    return [choice for choice in titled if "const" in choice] or plain


def _hint(field: Json) -> str:
    return f"<small>{_text(field['description'])}</small>" if field.get("description") else ""


def _text(value: object) -> str:
    return text_html(str(value)[:MAX_DETAIL_CHARACTERS])


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
