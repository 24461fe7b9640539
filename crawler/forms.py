"""Fills in an HTML form as a browser would."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from selectolax.lexbor import LexborNode

from crawler.request import Form, form_pairs

Fields = list[tuple[str, str]]

_CONTROLS = "input, select, textarea, button"


def fill(
    root: LexborNode, css: str | None, values: Form, click: str | bool
) -> tuple[dict[str, str], Fields]:
    """The chosen form's `action`, `method` and `enctype`, and the fields that it sends."""
    given = list(values.items() if isinstance(values, Mapping) else values)
    names = {name for name, _ in given}
    form = _choose(root, css, names)
    controls = [control for control in _controls(root, form) if not _disabled(control)]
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
    if target["method"].upper() != "POST":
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


def _controls(root: LexborNode, form: LexborNode) -> Iterator[LexborNode]:
    for control in root.css(_CONTROLS):
        if owner := control.attrs.get("form"):
            if owner == form.id:
                yield control
        elif (around := _around(control, "form")) and around.mem_id == form.mem_id:
            yield control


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
        return [(name, control.text().replace("\n", "\r\n"))]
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
