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
_LIMITS = {"minimum": "min", "maximum": "max", "minLength": "minlength", "maxLength": "maxlength"}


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
    options.sort(key=lambda option: option.get("kind") != "allow_once")
    buttons = "".join(
        f'<button name="optionId" value="{escape(str(option["optionId"]))}" '
        f'class="{"primary" if option.get("kind") == "allow_once" else "secondary"}">'
        f"{_text(option.get('name') or option['optionId'])}</button>"
        for option in options
    )
    return _QUESTIONS.get(kind, "Allow this?"), "".join(detail), buttons


def _elicitation(ask: Ask) -> tuple[str, str, str]:
    detail = f'<p class="plain">{_text(describe.ask_title(ask))}</p>'
    if url := ask.params.get("url"):
        detail += f"<p>{link_start(str(url))}{_text(url)}</a></p>"
    schema = _object(ask.params.get("requestedSchema"))
    for name, field in _object(schema.get("properties")).items():
        detail += _field(name, _object(field), name in _list(schema.get("required")))
    buttons = (
        f'<button name="action" value="accept" class="primary">{"Continue" if url else "Send"}'
        '</button><button name="action" value="decline" class="secondary" formnovalidate>'
        "Decline</button>"
    )
    return "The agent has a question", detail, buttons


def _field(name: str, field: Json, required: bool) -> str:
    kind, default = str(field.get("type", "string")), field.get("default")
    common = f'data-field="{escape(name)}" data-type="{escape(kind)}"'
    title = _text(field.get("title") or name) + _hint(field)
    choices = _choices(_object(field.get("items")) if kind == "array" else field)
    if choices:
        box = "checkbox" if kind == "array" else "radio"
        chosen = _list(default) if kind == "array" else [default]
        flags = " required" * (required and box == "radio")
        rows = "".join(
            f'<label class="check"><input type="{box}" name="field:{escape(name)}" {common} '
            f'value="{escape(str(choice["const"]))}"{flags}'
            f"{' checked' * (choice['const'] in chosen)}>"
            f"<span>{_text(choice.get('title') or choice['const'])}{_hint(choice)}</span></label>"
            for choice in choices
        )
        return f"<fieldset><legend>{title}</legend>{rows}</fieldset>"
    if kind == "boolean":
        box = f'<input type="checkbox" {common}{" checked" * (default is True)}>'
        return f'<label class="check">{box}<span>{title}</span></label>'
    attributes = {html: field.get(key) for key, html in _LIMITS.items()} | {
        "type": _INPUT_TYPES.get(str(field.get("format")), "text"),
        "value": default,
        "required": "" if required else None,
    }
    if kind in ("number", "integer"):
        attributes |= {"type": "number", "step": "any" if kind == "number" else 1}
    listed = " ".join(f'{k}="{escape(str(v))}"' for k, v in attributes.items() if v is not None)
    return f'<label class="field"><span>{title}</span><input {common} {listed}></label>'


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
