"""Fills in an HTML form as a browser would."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from selectolax.lexbor import LexborNode

from crawler.request import Form, form_pairs
from crawler.selector.lexbor import parse_html

Fields = list[tuple[str, str]]

_PARTS = "form, input, select, textarea, button"
# The parser closes a misplaced form early, though its fields go on to its end tag. A hidden input
# is the one element that stays where it is written, so one marks that place.
_END = "<input type=hidden end-of-form>"


def fill(
    html: str, css: str | None, values: Form, click: str | bool
) -> tuple[dict[str, str], Fields]:
    """The chosen form's `action`, `method` and `enctype`, and the fields that it sends."""
    given = list(values.items() if isinstance(values, Mapping) else values)
    names = {name for name, _ in given}
    page = parse_html(re.sub(r"(?i)(?=</form)", _END, html))
    form = _choose(page, css, names)
    controls = [control for control in _controls(page, form) if not _disabled(control)]
    ticks = {
        c.attrs.get("name"): c.attrs.get("value") or "on"
        for c in controls
        if _kind(c) == "checkbox"
    }
    given = [
        (
            name,
            (ticks[name] if value else None)
            if name in ticks and isinstance(value, bool)
            else value,
        )
        for name, value in given
    ]
    button = _button(controls, click)
    fields = [
        (name, value)
        for control in controls
        for name, value in _fields(control, pressed=control is button)
        if name not in names
    ]
    target = {}
    for name in ("action", "method", "enctype"):
        override = button.attrs.get(f"form{name}") if button else None
        target[name] = (override or form.attrs.get(name) or "").strip()
    return target, fields + form_pairs(given)


def submission(url: str, target: dict[str, str], fields: Fields, encoding: str) -> dict[str, Any]:
    """The arguments of the request that submits the fields."""
    query = urlencode(fields, encoding=encoding, errors="xmlcharrefreplace")
    if target["method"].upper() not in ("POST", "PUT", "PATCH"):
        return {"url": f"{url.partition('?')[0]}?{query}", "method": "GET", "headers": {}}
    kind, body = "application/x-www-form-urlencoded", query.encode()
    if target["enctype"].lower() == "multipart/form-data":
        # Derived from the content, so that equal submissions stay duplicates.
        boundary = hashlib.sha256(body).hexdigest()[:40]
        parts = "".join(
            f"--{boundary}\r\nContent-Disposition: form-data; "
            f'name="{quote(name, safe="[] $:")}"\r\n\r\n{value}\r\n'
            for name, value in fields
        )
        kind = f"multipart/form-data; boundary={boundary}"
        body = f"{parts}--{boundary}--\r\n".encode(encoding, "xmlcharrefreplace")
    return {"url": url, "method": "POST", "body": body, "headers": {"Content-Type": kind}}


def _choose(root: LexborNode, css: str | None, names: set[str]) -> LexborNode:
    forms = [form for node in root.css(css or "form") if (form := _around(node, "form"))]
    if not forms:
        raise ValueError(f"no form matches {css!r}" if css else "the page has no form")
    # A search box often comes before the form that is meant.
    return max(forms, key=lambda f: len(names & {c.attrs.get("name") for c in _controls(root, f)}))


def _around(node: LexborNode | None, tag: str) -> LexborNode | None:
    while node is not None and node.tag != tag:
        node = node.parent
    return node


def _controls(page: LexborNode, form: LexborNode) -> Iterator[LexborNode]:
    open_form = None
    for node in page.css(_PARTS):
        if node.tag == "form" or "end-of-form" in node.attrs:
            open_form = node if node.tag == "form" else None
        elif owner := node.attrs.get("form"):
            if owner == form.id:
                yield node
        elif (around := open_form or _around(node, "form")) and around.mem_id == form.mem_id:
            yield node


def _disabled(control: LexborNode) -> bool:
    fieldset = _around(control.parent, "fieldset")
    return "disabled" in control.attrs or bool(fieldset and _disabled(fieldset))


def _kind(control: LexborNode) -> str:
    return (control.attrs.get("type") or ("submit" if control.tag == "button" else "")).lower()


def _button(controls: list[LexborNode], click: str | bool) -> LexborNode | None:
    buttons = [control for control in controls if _kind(control) in ("submit", "image")]
    if isinstance(click, bool):
        return buttons[0] if click and buttons else None
    for button in buttons:
        if click in (button.attrs.get("name"), button.attrs.get("value"), button.id):
            return button
    raise ValueError(f"the form has no button with the name, value or id {click!r}")


def _fields(control: LexborNode, pressed: bool) -> Fields:
    name, kind, value = control.attrs.get("name"), _kind(control), control.attrs.get("value")
    if not name or kind in ("reset", "button", "file"):
        return []
    if control.tag == "select":
        return [(name, choice) for choice in _chosen(control)]
    if control.tag == "textarea":
        return [(name, control.text().replace(_END, "").replace("\n", "\r\n"))]
    if kind in ("checkbox", "radio"):
        value = (value or "") if "value" in control.attrs else "on"
        return [(name, value)] if "checked" in control.attrs else []
    if kind == "image":
        return [(f"{name}.x", "0"), (f"{name}.y", "0")] if pressed else []
    return [(name, value or "")] if pressed or kind != "submit" else []


def _chosen(select: LexborNode) -> list[str]:
    options = select.css("option")
    chosen = [option for option in options if "selected" in option.attrs]
    if "multiple" not in select.attrs:
        chosen = chosen[-1:] or [o for o in options if "disabled" not in o.attrs][:1]
    return [
        (o.attrs.get("value") or "") if "value" in o.attrs else " ".join(o.text().split())
        for o in chosen
        if "disabled" not in o.attrs
    ]
