"""XPath, XML, and the CSS that lexbor lacks, on lxml. Imported on first use."""

from __future__ import annotations

import contextlib
import copy
import re
from functools import lru_cache
from typing import Any

from cssselect import GenericTranslator, HTMLTranslator, SelectorError
from lxml import etree
from selectolax.lexbor import LexborNode

from crawler.model.errors import TooLarge
from crawler.spider.selector.query import Query
from crawler.spider.selector.watchdog import parse_within_limits
from crawler.spider.selector.xml_repair import repaired

Element = Any
QUERY_ERRORS = (SelectorError, etree.XPathError)

_NAMESPACES = {"re": "http://exslt.org/regular-expressions", "set": "http://exslt.org/sets"}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NOT_IN_NAME = re.compile(r"[\x00-\x20&<>/\"'{}]")


def parse_html(markup: bytes, max_body: int = 0) -> Element:
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True)
    root = parse_within_limits(
        lambda data: _root(data, parser), markup.replace(b"\0", b""), max_body
    )
    if (error := parser.error_log.last_error) and "Excessive depth" in error.message:
        # lxml has stopped there, and the rest of the page is missing from the tree.
        raise TooLarge("The page nests its elements too deeply for XPath; CSS can search it")
    return root


def parse_xml(text: str) -> Element:
    """A tree with no entity expanded and no namespaces, so that `loc` finds `<loc>`."""
    data = text.removeprefix("\ufeff").lstrip().encode()
    parser = etree.XMLParser(encoding="utf-8", recover=True, resolve_entities=False)
    root = _root(data, parser)
    if parser.error_log.filter_from_errors():
        # A huge tree is safe here, because the repair leaves no entity to expand.
        parser = etree.XMLParser(encoding="utf-8", recover=True, huge_tree=True)
        root = _document_in(_root(b"".join(repaired(data, "utf-8")), parser))
    etree.strip_elements(root, etree.Entity, with_tail=False)
    for element in root.iter(etree.Element):
        with contextlib.suppress(ValueError):  # `a:1` has no valid name without its prefix
            element.tag = element.tag.rpartition("}")[2].rpartition(":")[2]
        for name in element.attrib:
            if name[0] == "{":
                element.set(name.rpartition("}")[2], element.attrib.pop(name))
    etree.cleanup_namespaces(root)
    return root


def _document_in(holder: Element) -> Element:
    """Of several top-level elements the largest is the document, and the others are junk."""
    root = max(holder, key=lambda top: sum(1 for _ in top.iter()), default=None)
    if root is None:
        return holder
    document = copy.deepcopy(root)
    document.tail = None
    return document


def _root(data: bytes, parser: Any) -> Element:
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError:
        root = None
    return parser.makeelement("html") if root is None else root


def mirror(root: LexborNode) -> dict[int, Element]:
    """The same tree in lxml, as each element's twin by its `mem_id`."""
    make = etree.HTMLParser().makeelement
    twins: dict[int, Element] = {}
    for node in root.traverse(include_text=True):
        parent = twins.get(node.parent.mem_id) if node.parent else None
        if node.is_element_node:
            attributes = {
                _NOT_IN_NAME.sub("_", name): _NOT_IN_XML.sub(" ", value or "")
                for name, value in node.attributes.items()
            }
            twin = twins[node.mem_id] = make(_NOT_IN_NAME.sub("_", node.tag or "_"), attributes)
            if parent is not None:
                parent.append(twin)
        elif parent is not None and (text := _NOT_IN_XML.sub(" ", node.text_content or "")):
            last = next(parent.iterchildren(reversed=True), None)
            if last is None:
                parent.text = (parent.text or "") + text
            else:
                last.tail = (last.tail or "") + text
    return twins


def evaluate(element: Element, path: str, variables: dict[str, Any]) -> list[Any]:
    """Elements and strings."""
    found = _compiled(path)(element, **variables)
    if isinstance(found, bool):
        return [str(int(found))]
    return found if isinstance(found, list) else [str(found)]


@lru_cache(maxsize=1024)
def _compiled(path: str) -> etree.XPath:
    # lxml registers these again on every call, which takes longer than most searches.
    has_prefix = "re:" in path or "set:" in path
    return etree.XPath(
        path,
        namespaces=_NAMESPACES if has_prefix else None,
        extensions={(None, "has-class"): _has_class} if "has-class" in path else None,
        regexp=has_prefix,
        smart_strings=False,
    )


def _has_class(context: Any, *names: str) -> bool:
    return set(names) <= set(context.context_node.get("class", "").split())


@lru_cache(maxsize=1024)
def translate(query: Query, xml: bool) -> str:
    translator = GenericTranslator() if xml else HTMLTranslator()
    paths = []
    for part in query.parts:
        path = translator.css_to_xpath(part.elements)
        if part.deep:
            path += "/descendant-or-self::*"
        if part.text:
            path += "/text()"
        elif part.attribute:
            path += f"/@{part.attribute}"
        paths.append(path)
    return " | ".join(paths)


def serialize(element: Element, xml: bool) -> str:
    method = "xml" if xml else "html"
    return str(etree.tostring(element, method=method, encoding="unicode", with_tail=False))
