"""PDF, Office and text files are converted whole, or not at all."""

import re
from collections import Counter
from pathlib import Path

import pypdfium2
import pytest
from document_files import SCAN, archive, docx, pdf, pptx, text_at, word_paragraph, xlsx
from markdown_it import MarkdownIt
from programs import need

from crawler import Response, Selector, Spider
from crawler.spider.markdown.documents import converters, package
from crawler.spider.markdown.documents.kinds import MAX_SIZE, OLE, may_be_document
from crawler.spider.mentions import mentions

PDF = "application/pdf"
WORD = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
SENTENCE = "Leaves keep best in a dry tin, away from light."
PAGE = text_at(50, 700, SENTENCE)
KEYS = f"/O <{'1' * 64}> /U <{'2' * 64}>"
LOCK = f"/ID [<00> <00>] /Encrypt <</Filter /Standard /V 1 /R 2 /P -4 {KEYS} >>"


def markdown(body, kind="application/octet-stream", url="https://tea.example/get"):
    return Response(url, headers={"Content-Type": kind}, body=body).markdown()


@pytest.mark.parametrize("kind", [PDF, "application/octet-stream", "", "text/plain", WORD])
def test_a_file_is_known_by_its_content(kind):
    assert markdown(pdf(PAGE), kind) == markdown(docx(word_paragraph(SENTENCE)), kind) == SENTENCE


@pytest.mark.parametrize(
    "body", [b"\x89PNG\r\n\x1a\n\0", archive({"a/word/document.xml": "<a/>"}), OLE + bytes(600)]
)
def test_other_files_are_no_documents(body):
    assert markdown(body) == ""


def test_a_pdf_keeps_its_headings_code_columns_and_raised_digits():
    page = [
        text_at(50, 750, "Tea", size=20),
        text_at(50, 720, "Leaves of __init__ keep best in a dry tin, away from"),
        text_at(50, 708, "light and strong smells."),
        "BT /Text 10 Tf 50 680 Td (About 10) Tj /Text 7 Tf 4 Ts (6) Tj 0 Ts ET\n",
        text_at(50, 650, "if hot:", font="Code") + text_at(74, 638, "pour", font="Code"),
        text_at(50, 600, "Name") + text_at(150, 600, "Stock") + text_at(250, 600, "Price"),
        text_at(50, 588, "Sencha") + text_at(250, 588, "5"),
    ]
    assert markdown(pdf("".join(page))).split("\n\n") == [
        "# Tea",
        r"Leaves of \_\_init\_\_ keep best in a dry tin, away from light and strong smells.",
        "About 10<sup>6</sup>",
        "```\nif hot:\n    pour\n```",
        "|  |  |  |\n| --- | --- | --- |\n| Name | Stock | Price |\n| Sencha |  | 5 |",
    ]


def test_a_broken_word_is_joined_only_if_the_file_has_it_whole():
    lines = [
        "The kettle is hot, and so is the other ket-",
        "tle, which is on the stove with a non-",
    ]
    page = "".join(text_at(50, 700 - 12 * n, line) for n, line in enumerate([*lines, "stick pan."]))
    assert "other kettle, which is on the stove with a non-stick pan." in markdown(pdf(page))


def test_a_picture_among_pages_of_text_is_named():
    assert markdown(pdf(SCAN, *[PAGE] * 5, "")).startswith("[Page 1 is an image, without text.]")


def test_a_real_pdf_keeps_the_words_that_pdfium_finds():
    file = Path("/usr/share/doc/libtasn1-doc/libtasn1.pdf")
    need(file.exists(), f"the manual {file}")
    with pypdfium2.PdfDocument(file) as source:
        theirs = " ".join(page.get_textpage().get_text_range() for page in source)
    ours = Selector(MarkdownIt().enable("table").render(markdown(file.read_bytes()))).visible_text()
    wanted, found = (Counter(re.findall(r"[^\W_]+", text)) for text in (theirs, ours))
    assert (wanted & found).total() >= 0.99 * wanted.total()


def test_office_files_keep_their_raised_digits_and_signs():
    look = '<w:rPr><w:vertAlign w:val="superscript"/></w:rPr>'
    runs = f"<w:r><w:t>2*3*10</w:t></w:r><w:r>{look}<w:t>6</w:t></w:r>"
    assert markdown(docx(f"<w:p>{runs}</w:p>")) == r"2\*3\*10<sup>6</sup>"
    runs = '<a:r><a:t>101</a:t></a:r><a:r><a:rPr baseline="-25000"/><a:t>2</a:t></a:r>'
    assert markdown(pptx(runs)) == "101<sub>2</sub>"


def test_a_sheet_keeps_its_columns_and_shows_a_formula_only_for_want_of_its_value():
    rows = (
        '<row r="1"><c r="A1"><v>1</v></c><c r="C1"><f>A1+1</f><v>2</v></c></row>'
        '<row r="2"><c r="B2"><f>C1+1</f></c></row>'
    )
    assert markdown(xlsx(rows)).endswith("| 1 |  | 2 |\n|  | =C1+1 |  |")


@pytest.mark.parametrize(
    ("kind", "name", "body", "expected"),
    [
        ("text/plain", "a.txt", b"Boil it.\r\nWait.\n", "Boil it.\nWait."),
        ("text/plain", "a.txt", b"a   2*3*4\n# b", "```\na   2*3*4\n# b\n```"),
        ("text/plain", "README.md", b"# A *b*", "# A *b*"),
        ("application/octet-stream", "README.md?v=1", b"# A *b*", "# A *b*"),
        ("text/plain", "a.txt", "Thé".encode("utf-16"), "Thé"),
        ("text/markdown", "a", b"# A\n" * 40_000, "\n".join(["# A"] * 40_000)),
    ],
    ids=range(6),
)
def test_text_reads_as_it_is_written(kind, name, body, expected):
    assert markdown(body, kind, f"https://tea.example/{name}") == expected


def spoiled(body, after):
    at = body.index(after) + len(after) + 12
    return body[:at] + bytes([body[at] ^ 0x55]) + body[at + 1 :]


UNREADABLE = {
    "a cut-off PDF": (PDF, pdf(PAGE, PAGE)[:-200], "cut off"),
    "a cut-off update": (PDF, pdf(PAGE) + b"9 0 obj\n<<", "cut off"),
    "a changed byte": (PDF, spoiled(pdf(PAGE, PAGE), b"stream\n"), "damaged"),
    "a page in its place": (PDF, b"<html>Please log in", "does not begin as a PDF"),
    "a locked PDF": (PDF, pdf(PAGE, trailer=LOCK), "encrypted"),
    "a scan": (PDF, pdf(SCAN), "scan: 1 of 1"),
    "half a scan": (PDF, pdf(PAGE, SCAN + text_at(9, 9, "2")), "scan: 1 of 2"),
    "blank pages": (PDF, pdf(""), "no text"),
    "many pages": (PDF, pdf(*[""] * 2001), "2,001 pages; the limit is 2,000"),
    "a cut-off DOCX": ("", docx(word_paragraph("a"))[:-150], "damaged"),
    "a spoiled DOCX": (WORD, spoiled(docx(word_paragraph("a")), b"word/document.xml"), "damaged"),
    "broken XML": (WORD, docx(word_paragraph("a") + "<w:p>"), "damaged"),
    "a lost sheet": ("", xlsx("", sheet="gone.xml"), "lacks its part xl/gone.xml"),
    "a locked DOCX": (WORD, OLE + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
    "an old DOC": ("application/msword", OLE + "WordDocument".encode("utf-16-le"), "old format"),
    "an empty DOCX": (WORD, docx(""), "no text"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_file_that_cannot_be_read_whole_says_why(name):
    kind, body, words = UNREADABLE[name]
    with pytest.raises(ValueError, match=words):
        markdown(body, kind)


def test_a_file_past_a_limit_of_size_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="larger than the limit of 50 MB"):
        markdown(bytes(MAX_SIZE + 1), PDF)
    monkeypatch.setattr(package, "MAX_UNPACKED", 2**20)
    with pytest.raises(ValueError, match="unpacks to more than the limit of 1 MB"):
        package.prepared(docx(" " * 2**20))


def test_a_file_past_the_limit_of_time_costs_only_itself(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(converters, "MAX_SECONDS", 0.01)
        with pytest.raises(ValueError, match=r"longer than the limit of 0\.01 s"):
            markdown(pdf(*[PAGE * 50] * 200))
    assert markdown(pdf(PAGE)) == SENTENCE


@pytest.mark.parametrize(
    ("headers", "is_wanted"),
    [
        ({"Content-Type": PDF, "Content-Length": str(2 * MAX_SIZE)}, True),
        ({"Content-Type": "binary/octet-stream"}, True),
        ({"Content-Type": "application/zip", "Content-Disposition": 'a; filename="a.docx"'}, True),
        ({"Content-Type": "application/zip", "Content-Disposition": "a; filename=a.zip"}, False),
        ({"Content-Type": "application/octet-stream", "Content-Length": str(2 * MAX_SIZE)}, False),
        ({"Content-Type": "image/png"}, False),
    ],
)
def test_only_what_may_be_a_document_is_worth_fetching(headers, is_wanted):
    assert may_be_document(headers) is is_wanted


def test_a_spider_is_known_to_ask_for_markdown_also_through_a_helper():
    class Silent(Spider):
        def parse(self, response):
            yield {"markdown": response.text}

    class Helped(Silent):
        def other(self, response):
            return [markdown(part) for part in response.body.split()]

    assert mentions(type("Child", (Helped,), {}), "markdown")
    assert not mentions(Silent, "markdown")


def run(content, look=""):
    content = content if "<" in content else f'<w:t xml:space="preserve">{content}</w:t>'
    return f"<w:r><w:rPr>{look}</w:rPr>{content}</w:r>"


RAISED, MOVED = '<w:vertAlign w:val="superscript"/>', '<w:position w:val="6"/>'
SYMBOL = '<w:rFonts w:ascii="Symbol"/>'
RUBY = f"<w:ruby><w:rt>{run('きょう')}</w:rt><w:rubyBase>{run('京')}</w:rubyBase></w:ruby>"
WORD_RUNS = {
    "10<sup>-3</sup>": run("10") + run("<w:noBreakHyphen/>", RAISED) + run("3", RAISED),
    "5 μg": run("5 ") + run('<w:sym w:font="Symbol" w:char="F06D"/>', SYMBOL) + run("g"),
    "≥7 μg √∑": run("\uf0b37 m", SYMBOL) + run("g ") + run("\uf0d6\uf0e5", SYMBOL),
    "☑\ufffd": run('<w:sym w:font="Wingdings" w:char="F0FE"/><w:sym w:font="X" w:char="F021"/>'),
    "10": run("1") + run("9", "<w:vanish/>") + run("0", '<w:vanish w:val="0"/>'),
    "10<sup>12</sup> m": run("10") + run("1", MOVED) + run("2", MOVED) + run(" m"),
    "all moved": run("all ", MOVED) + run("moved", MOVED),
    "東京都": run("東") + run(RUBY) + run("都"),
}


@pytest.mark.parametrize("shown", WORD_RUNS)
def test_a_word_file_has_the_signs_that_word_shows(shown):
    assert markdown(docx(f"<w:p>{WORD_RUNS[shown]}</w:p>")) == shown


def test_rows_in_content_controls_are_kept_in_their_place():
    one, two, three, four = (
        "<w:tr>" + f"<w:tc>{word_paragraph(name)}</w:tc>" * 2 + "</w:tr>" for name in "abcd"
    )
    control = "<w:sdt><w:sdtPr/><w:sdtContent>{}</w:sdtContent></w:sdt>".format
    rows = f"{one}{control(control(two))}<w:customXml>{three}</w:customXml>{four}"
    assert re.findall(r"\w", markdown(docx(f"<w:tbl>{rows}</w:tbl>"))) == list("aabbccdd")


def test_a_word_file_with_a_part_in_another_format_is_not_passed_off_as_whole():
    with pytest.raises(ValueError, match="another format"):
        markdown(docx(word_paragraph(SENTENCE) + "<w:altChunk/>"))


def test_a_chart_with_a_gap_keeps_each_value_beside_its_category():
    def points(kind, *values):
        given = (f'<pt idx="{n}"><v>{one}</v></pt>' for n, one in enumerate(values) if one)
        cache = f'<{kind}Cache><ptCount val="3"/>{"".join(given)}</{kind}Cache>'
        return f"<{kind}Ref>{cache}</{kind}Ref>"

    months, sales = points("str", "May", "June", "July"), points("num", 5, None, 7)
    found = markdown(pptx("", f"<ser><cat>{months}</cat><val>{sales}</val></ser>"))
    assert found.endswith("| May | 5 |\n| June |  |\n| July | 7 |")


@pytest.mark.parametrize(
    ("code", "shown"), [("0;[Red]0", "-5"), ("0_);[Red](0)", "(5)"), ("0;[Red]-0", "-5")]
)
def test_a_negative_number_keeps_a_sign_when_it_loses_its_colour(code, shown):
    styles = (
        '<styleSheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">'
        f'<numFmts><numFmt numFmtId="170" formatCode="{code}"/></numFmts>'
        '<cellXfs><xf numFmtId="170"/></cellXfs></styleSheet>'
    )
    book = xlsx('<row><c s="0"><v>-5</v></c></row>', more={"xl/styles.xml": styles})
    assert f"| {shown} |" in markdown(book)


def test_the_text_boxes_of_a_sheet_are_kept():
    box = f"<wsDr><sp><txBody><p><r><t>{SENTENCE}</t></r></p></txBody></sp></wsDr>"
    book = xlsx("<row><c><v>5</v></c></row>", more={"xl/drawings/drawing1.xml": box})
    assert markdown(book).endswith(SENTENCE)


@pytest.mark.parametrize(
    ("drawn", "font", "shown"),
    [
        ("de\\034ned in 2\\0253 days", "Bitmap", "defined in 2\N{EN DASH}3 days"),
        ("S\\034ren is de\\014ned", "Bitmap", "S\ufffdren is de\ufffdned"),  # another encoding
        ("de\\034ned", "Text", "de\ufffdned"),
    ],
)
def test_a_ligature_in_a_bitmap_font_is_never_a_space(drawn, font, shown):
    assert markdown(pdf(PAGE + text_at(50, 600, drawn, font=font))).endswith(shown)
