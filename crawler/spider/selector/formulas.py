"""Formulas as TeX. Their text alone loses the bars, roots and positions that give it meaning."""

from __future__ import annotations

import re

from selectolax.lexbor import LexborNode

_MAX_DEPTH = 50
_SHAPES = {
    "mfrac": r"\frac{{{0}}}{{{1}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
    "msup": "{base}^{{{1}}}",
    "msub": "{base}_{{{1}}}",
    "msubsup": "{base}_{{{1}}}^{{{2}}}",
    "mover": r"\overset{{{1}}}{{{0}}}",
    "munder": r"\underset{{{1}}}{{{0}}}",
    "munderover": "{base}_{{{1}}}^{{{2}}}",
    "semantics": "{0}",
    "maction": "{0}",
    "mphantom": "",
    "mspace": r"\ ",
    "msqrt": r"\sqrt{{{all}}}",
    "mtable": r"\begin{{matrix}}{all}\end{{matrix}}",
}
_BETWEEN = {"mtable": r" \\ ", "mtr": " & ", "mlabeledtr": " & "}
_SPECIAL = re.compile(r"[{}%#&$_]")
_INVISIBLE_OPERATORS = dict.fromkeys(range(0x2061, 0x2065), " ")
_TOP = re.compile(r"top:\s*(-?\d*\.?\d+)em")
_KATEX_BASELINE = -3.0  # em; what is placed above it is raised


def mathml_tex(math: LexborNode) -> str:
    """The author's own TeX if the element has it, or else TeX made from its parts."""
    source = math.css_first('annotation[encoding*="tex" i]')
    given = source.text() if source else math.attrs.get("alttext")
    return (given or "").strip() or _from_mathml(math, 0)


def _from_mathml(node: LexborNode, depth: int) -> str:
    children = [child for child in node.iter() if child.is_element_node]
    tag = node.tag or ""
    if tag not in _SHAPES and (not children or depth > _MAX_DEPTH):
        text = _SPECIAL.sub(r"\\\g<0>", node.text().translate(_INVISIBLE_OPERATORS))
        return rf"\text{{{text}}}" if tag == "mtext" and text.strip() else text.strip() or " "
    parts = [_from_mathml(child, depth + 1) for child in children if depth <= _MAX_DEPTH]
    if tag == "mfenced":
        opening, closing = node.attrs.get("open", "("), node.attrs.get("close", ")")
        return f"{opening or ''}{', '.join(parts)}{closing or ''}"
    whole = _BETWEEN.get(tag, " " if tag == "mmultiscripts" else "").join(parts)
    parts += [""] * 3
    if tag == "mfrac" and (node.attrs.get("linethickness") or "").rstrip("ptxem") == "0":
        return rf"{{{parts[0]} \atop {parts[1]}}}"
    base = parts[0] if parts[0].isalnum() or len(parts[0]) == 1 else f"{{{parts[0]}}}"
    return _SHAPES.get(tag, "{all}").format(*parts, base=base, all=whole)


def katex_tex(node: LexborNode, depth: int = 0) -> str:
    """TeX from KaTeX's boxes, for a page that has no MathML. It stacks them from the bottom up."""
    children = [child for child in node.iter() if child.is_element_node]
    if not children or depth > _MAX_DEPTH:
        return node.text().replace("\N{ZERO WIDTH SPACE}", "")
    names = (node.attrs.get("class") or "").split()
    stack = node.css_first(".vlist") if {"mfrac", "msupsub", "sqrt"} & set(names) else None
    if stack is None:
        parts = [katex_tex(child, depth + 1) for child in children]
        return " ".join(reversed(parts)) if "vlist" in names else "".join(parts)
    if "sqrt" in names:
        *index, radicand = (katex_tex(child, depth + 1).strip() for child in children)
        return rf"\sqrt{''.join(f'[{one}]' for one in index)}{{{radicand}}}"
    levels = [level for level in stack.iter() if level.is_element_node]
    parts = [katex_tex(level, depth + 1) for level in levels] or [""]
    if "mfrac" in names:
        return rf"\frac{{{parts[-1]}}}{{{parts[0]}}}"
    if len(parts) > 1:
        return f"_{{{parts[0]}}}^{{{parts[-1]}}}"
    top = _TOP.search(stack.html or "")
    return f"{'_' if top and float(top[1]) > _KATEX_BASELINE + 0.2 else '^'}{{{parts[0]}}}"
