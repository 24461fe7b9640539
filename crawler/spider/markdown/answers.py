"""Any answer as Markdown, whatever its type."""

from __future__ import annotations

from crawler.spider.markdown.documents.converters import document_of
from crawler.spider.markdown.documents.kinds import MAX_SIZE, kind_of
from crawler.spider.markdown.page import page_markdown
from crawler.spider.response import HTML_TYPES, Response, media_type


def answer_markdown(response: Response, *, main: bool) -> str:
    if response.path and response._converted is None:
        response = with_saved_body(response)
    is_ready = response._converted is not None and (main or response.path)
    if is_ready or kind_of(response.headers, response.body):
        return document_of(response).markdown
    kind = media_type(response.headers)
    if kind in HTML_TYPES or (not kind and response.text.lstrip().startswith("<")):
        return page_markdown(response._html, response.urljoin, main=main)
    if response._is_xml:
        return response.visible_text()
    is_text = kind.startswith("text/") or kind.endswith(("json", "javascript", "yaml"))
    return response.text.strip() if is_text and "\0" not in response.text else ""


def document_item(response: Response) -> dict[str, object] | None:
    """The site spider's item for it, if it is a document."""
    if not kind_of(response.headers, response.body):
        return None
    found = document_of(response)
    fields = {"title": found.title, "text": found.text, "markdown": found.markdown}
    return {"url": response.url, "status": response.status, **fields}


def with_saved_body(download: Response) -> Response:
    assert download.path
    with download.path.open("rb") as file:
        return Response(download.url, headers=download.headers, body=file.read(MAX_SIZE + 1))
