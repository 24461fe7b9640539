"""Fills in an HTML form as a browser would."""

from __future__ import annotations

import hashlib
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from selectolax.lexbor import LexborNode

from crawler.model.masking import mask_text
from crawler.spider.request import Form, form_pairs
from crawler.spider.selector.lexbor import parse_html
from crawler.spider.selector.xml_repair import text_encoding

Fields = list[tuple[str, str]]

_PARTS = "form, input, select, textarea, button"
# The parser closes a misplaced form early, though its fields go on to its end tag. A hidden input
# is the one element that stays where it is written, so one marks that place.
_END = "<input type=hidden end-of-form>"
_LISTED = 10  # forms of a page, and fields of a form, in a warning

log = logging.getLogger("crawler")


def fill(
    html: str, url: str, css: str | None, values: Form, click: str | bool
) -> tuple[dict[str, str], Fields]:
    """The chosen form's `action`, `method`, `enctype` and `accept-charset`, and its fields."""
    given = list(values.items() if isinstance(values, Mapping) else values)
    names = {name for name, _ in given}
    page = parse_html(re.sub(r"(?i)(?=</form)", _END, html))
    form = _choose(page, css, names)
    if names and names.isdisjoint(_names(page, form)):
        log.warning(
            "%s: the form has none of the fields %s, and is submitted all the same: %s. "
            "Check the names, or choose a form with css=. The page's forms: %s",
            mask_text(url),
            sorted(map(str, names)),
            _describe(page, form),
            "; ".join(_describe(page, other) for other in page.css("form")[:_LISTED]),
        )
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
    target = {"accept-charset": form.attrs.get("accept-charset") or ""}
    for name in ("action", "method", "enctype"):
        override = button.attrs.get(f"form{name}") if button else None
        target[name] = (override or form.attrs.get(name) or "").strip()
    return target, fields + form_pairs(given)


def submission(url: str, target: dict[str, str], fields: Fields, encoding: str) -> dict[str, Any]:
    """The arguments of the request that submits the fields. `encoding` is the page's."""
    labels = [*target["accept-charset"].replace(",", " ").split(), encoding]
    encoding = next(filter(None, map(_codec, labels)), "utf-8")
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


def _codec(label: str) -> str | None:
    return "utf-8" if label.lower().startswith("utf") else text_encoding(label)


def _choose(root: LexborNode, css: str | None, names: set[str]) -> LexborNode:
    forms = [form for node in root.css(css or "form") if (form := _around(node, "form"))]
    if not forms:
        raise ValueError(f"no form matches {css!r}" if css else "the page has no form")
    # A search box often comes before the form that is meant.
    return max(forms, key=lambda f: len(names.intersection(_names(root, f))))


def _names(page: LexborNode, form: LexborNode) -> list[str]:
    return list(dict.fromkeys(filter(None, (c.attrs.get("name") for c in _controls(page, form)))))


def _describe(page: LexborNode, form: LexborNode) -> str:
    """Without values, and without the action's parameters, since either may be a secret."""
    action = mask_text(re.split(r"[?;#]", form.attrs.get("action") or "")[0])
    known_as = f" id={form.id!r}" if form.id else ""
    return f"<form{known_as} action={action!r}> with {_names(page, form)[:_LISTED]}"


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
