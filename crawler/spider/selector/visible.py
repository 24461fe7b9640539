"""The text that a reader sees."""

from __future__ import annotations

from selectolax.lexbor import LexborNode

_UNSEEN = frozenset({"head", "script", "style", "template", "noscript", "iframe", "title"})
_BLOCKS = frozenset(
    """address article aside blockquote br button caption dd details div dl dt fieldset figcaption
    figure footer form h1 h2 h3 h4 h5 h6 header hr li main nav ol option p pre section summary
    table td th tr ul""".split()  # noqa: SIM905
)


def visible_text(root: LexborNode) -> str:
    """Words with single spaces. Inline markup does not split a word; a block's edge does."""
    pieces: list[str] = []
    pending: list[LexborNode | None] = [root]
    while pending:
        node = pending.pop()
        if node is None:
            pieces.append(" ")
        elif (tag := node.tag) == "-text":
            pieces.append(node.text_content or "")
        elif node is root or (
            node.is_element_node and tag not in _UNSEEN and "hidden" not in node.attrs
        ):
            if tag in _BLOCKS:
                pieces.append(" ")
                pending.append(None)
            pending.extend(reversed(list(node.iter(include_text=True))))
    return " ".join("".join(pieces).split())
