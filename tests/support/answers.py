"""Responses as bytes. Each one that can be read has the body `BODY`."""

BODY = b"<p>hello</p>"
OK = b"HTTP/1.1 200 OK"
LENGTH = b"Content-Length: 12"
CHUNKED = b"Transfer-Encoding: chunked"
CHUNKS = b"3\r\n<p>\r\n9\r\nhello</p>\r\n0\r\n\r\n"


def answer(*lines, first=OK, body=BODY):
    return b"\r\n".join([first, *lines, b"", body])


CLEAN = {
    "a length": answer(LENGTH),
    "chunks": answer(CHUNKED, body=CHUNKS),
    "chunk extensions and trailers": answer(
        CHUNKED, body=b"00C;a=b\r\n" + BODY + b"\r\n0\r\nX: y\r\n\r\n"
    ),
    "chunked twice": answer(CHUNKED, CHUNKED, body=CHUNKS),
    "chunked in a list": answer(b"Transfer-Encoding: Chunked, identity", body=CHUNKS),
    "no reason": answer(LENGTH, first=b"HTTP/1.1 200"),
    "early hints": b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + answer(LENGTH),
    "empty and padded values": answer(b"A:", b"B:  ", b"Content-Length:\t 12 \t"),
    "HTTP/1.0 kept alive": answer(LENGTH, b"Connection: Keep-Alive", first=b"HTTP/1.0 200 OK"),
    "1,000 headers": answer(LENGTH, *[b"A: b"] * 999),
}

SLOPPY = {
    "a line with no colon": answer(b"served from cache", LENGTH),
    "a space in a name": answer(b"Page Built: today", LENGTH),
    "a space before the colon": answer(b"Content-Length : 12", body=BODY + b"x"),
    "a name that is not ASCII": answer("“X”: y".encode(), LENGTH),
    "an empty name": answer(b": y", LENGTH),
    "a folded line": answer(b"Content-Length:", b"\t12", body=BODY + b"x"),
    "a folded first line": answer(b" Content-Length: 3", LENGTH),
    "a second status line": answer(OK, LENGTH),
    "bare LF": b"HTTP/1.1 200 OK\nContent-Length: 12\n\n" + BODY,
    "bare LF at the end": b"HTTP/1.1 200 OK\r\nContent-Length: 12\r\n\n" + BODY,
    "bare CR": answer(b"A: b\r" + LENGTH, body=BODY + b"x"),
    "CR CR LF": answer(b"A: b\r", LENGTH),
    "a length twice": answer(LENGTH, LENGTH),
    "a list of lengths": answer(b"Content-Length: 12, 12"),
    "a length in words": answer(b"Content-Length: twelve"),
    "a negative length": answer(b"Content-Length: -1"),
    "a signed length": answer(b"Content-Length: +3"),
    "an empty length": answer(b"Content-Length:"),
    "an endless length": answer(b"Content-Length: " + b"9" * 5000),
    "a length beside chunks": answer(b"Content-Length: 3", CHUNKED, body=CHUNKS),
    "two lengths beside chunks": answer(CHUNKED, LENGTH, b"Content-Length: 3", body=CHUNKS),
    "another transfer coding": answer(b"Transfer-Encoding: identity", LENGTH),
    "HTTP/1.0 that says chunked and is not": answer(CHUNKED, first=b"HTTP/1.0 200 OK"),
    "HTTP/1.0 in chunks": answer(CHUNKED, first=b"HTTP/1.0 200 OK", body=CHUNKS),
    "a padded chunk size": answer(CHUNKED, body=b"c   \r\n" + BODY + b"\r\n0\r\n\r\n"),
    "chunks with bare LF": answer(CHUNKED, body=CHUNKS.replace(b"\r", b"")),
    "a trailer that is no header": answer(CHUNKED, body=CHUNKS[:-2] + b"the end\n\r\n"),
    "bytes after the body": answer(LENGTH) + b"<!-- 0.2 s -->",
    "bytes after the chunks": answer(CHUNKED, body=CHUNKS + b"\r\n"),
    "a second answer": answer(LENGTH) + answer(LENGTH, first=b"HTTP/1.1 500 X"),
    "an empty line first": b"\r\n" + answer(LENGTH),
    "a BOM first": b"\xef\xbb\xbf" + answer(LENGTH),
    "a version in lower case": answer(LENGTH, first=b"http/1.1 200 ok"),
    "an unknown version": answer(LENGTH, first=b"HTTP/3.7 200 OK"),
    "no version": answer(LENGTH, first=b"HTTP 200 OK"),
    "no status": answer(LENGTH, first=b"HTTP/1.1"),
    "a reason for a status": answer(LENGTH, first=b"HTTP/1.1 OK"),
    "spaces before the status": answer(LENGTH, first=b"HTTP/1.1   200 OK"),
    "no space after the status": answer(LENGTH, first=b"HTTP/1.1 200OK"),
}

REFUSED = {
    "lengths that differ": answer(LENGTH, b"Content-Length: 3"),
    "a list of lengths that differ": answer(b"Content-Length: 12, 3"),
    "a NUL in a header": answer(b"A: b\0c", LENGTH),
    "five bytes first": b"junk " + answer(LENGTH),
    "no status line": BODY,
    "a chunk size with 0x": answer(CHUNKED, body=b"0x" + CHUNKS),
    "a signed chunk size": answer(CHUNKED, body=b"+" + CHUNKS),
    "a space before a chunk size": answer(CHUNKED, body=b" " + CHUNKS),
    "no chunk size": answer(CHUNKED, body=b"\r\n" + CHUNKS),
    "a chunk that is too long": answer(CHUNKED, body=b"2" + CHUNKS[1:]),
}

PAST_A_LIMIT = {
    "more than 1,000 headers": answer(LENGTH, *[b"A: b"] * 1000),
    "more than 256 KB of headers": answer(LENGTH, b"A: " + b"b" * 2**18),
    "a line of more than 16 KB": answer(CHUNKED, body=b"3;" + b"x" * 2**14 + CHUNKS[1:]),
}
