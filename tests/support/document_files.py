"""Small PDF and Office files, written by hand."""

import io
import zipfile
import zlib

_SCHEMAS = "http://schemas.openxmlformats.org"
_LINKS = f"{_SCHEMAS}/officeDocument/2006/relationships"
SCAN = "q 600 0 0 800 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"
# As TeX writes one: its glyphs are named by their codes.
_BITMAP_FONT = (
    "/Type /Font /Subtype /Type3 /FontMatrix [0.001 0 0 0.001 0 0] /FontBBox [0 0 500 700] "
    f"/FirstChar 0 /LastChar 127 /Widths [{'500 ' * 128}] /CharProcs <<>> "
    f"/Encoding <</Differences [0 {''.join(f'/a{code}' for code in range(128))}]>>"
)


def text_at(x, y, text, size=10, font="Text"):
    return f"BT /{font} {size} Tf {x} {y} Td ({text}) Tj ET\n"


def pdf(*pages, trailer=""):
    """Each page is its drawing commands."""
    fonts = "".join(
        f"/{name} <</Type /Font /Subtype /Type1 /BaseFont /{font}>>"
        for name, font in [("Text", "Helvetica"), ("Code", "Courier")]
    )
    fonts += f"/Bitmap <<{_BITMAP_FONT}>>"
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        b"<</Type /Catalog /Pages 2 0 R>>",
        f"<</Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 600 800]>>".encode(),
    ]
    for n, page in enumerate(pages):
        own = f"/Parent 2 0 R /Contents {4 + 2 * n} 0 R /Resources <</Font <<{fonts}>>>>"
        packed = zlib.compress(page.encode())
        objects.append(f"<</Type /Page {own}>>".encode())
        objects.append(
            b"<</Length %d /Filter /FlateDecode>>\nstream\n%s\nendstream" % (len(packed), packed)
        )
    body, table = bytearray(b"%PDF-1.4\n"), "0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += b"%d 0 obj\n%s\nendobj\n" % (number, content)
    size = len(objects) + 1
    end = f"xref\n0 {size}\n{table}trailer\n<</Size {size} /Root 1 0 R {trailer}>>\n"
    return bytes(body) + f"{end}startxref\n{len(body)}\n%%EOF\n".encode()


def archive(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        for name, text in parts.items():
            packed.writestr(name, text)
    return file.getvalue()


def _link(kind, target):
    return (
        f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
        f'<Relationship Id="r" Type="{_LINKS}/{kind}" Target="{target}"/></Relationships>'
    )


def _package(main, text, parts=None):
    types = f'<Types xmlns="{_SCHEMAS}/package/2006/content-types"/>'
    own = {"[Content_Types].xml": types, "_rels/.rels": _link("officeDocument", main), main: text}
    return archive(own | (parts or {}))


def docx(body):
    space = f'xmlns:w="{_SCHEMAS}/wordprocessingml/2006/main"'
    return _package(
        "word/document.xml", f"<w:document {space}><w:body>{body}</w:body></w:document>"
    )


def word_paragraph(text):
    return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"


def xlsx(rows, sheet="sheet.xml", more=None):
    space = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main" xmlns:r="{_LINKS}"'
    sheets = '<sheets><sheet name="Teas" sheetId="1" r:id="r"/></sheets>'
    parts = {
        "xl/_rels/workbook.xml.rels": _link("worksheet", sheet),
        "xl/sheet.xml": f"<worksheet {space}><sheetData>{rows}</sheetData></worksheet>",
    }
    return _package(
        "xl/workbook.xml", f"<workbook {space}>{sheets}</workbook>", parts | (more or {})
    )


def pptx(runs, chart=""):
    space = (
        f'xmlns:p="{_SCHEMAS}/presentationml/2006/main" xmlns:r="{_LINKS}" '
        f'xmlns:a="{_SCHEMAS}/drawingml/2006/main"'
    )
    shape = f"<p:sp><p:txBody><a:p>{runs}</a:p></p:txBody></p:sp>"
    parts = {}
    if chart:
        kind = f"{_SCHEMAS}/drawingml/2006/chart"
        data = f'<a:graphicData uri="{kind}"><chart xmlns="{kind}" r:id="r"/></a:graphicData>'
        shape += f"<p:graphicFrame><a:graphic>{data}</a:graphic></p:graphicFrame>"
        plot = f"<chart><plotArea><barChart>{chart}</barChart></plotArea></chart>"
        parts["ppt/chart.xml"] = f'<chartSpace xmlns="{kind}">{plot}</chartSpace>'
        parts["ppt/_rels/slide.xml.rels"] = _link("chart", "chart.xml")
    parts |= {
        "ppt/_rels/presentation.xml.rels": _link("slide", "slide.xml"),
        "ppt/slide.xml": f"<p:sld {space}><p:cSld><p:spTree>{shape}</p:spTree></p:cSld></p:sld>",
    }
    slides = '<p:sldIdLst><p:sldId id="256" r:id="r"/></p:sldIdLst>'
    main = f"<p:presentation {space}>{slides}</p:presentation>"
    return _package("ppt/presentation.xml", main, parts)
