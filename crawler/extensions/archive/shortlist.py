"""Which of a URL's many answers can be the best for a request.

A URL that every page fetches, or redirects to, has as many answers as there are pages. To rank them
all for each request would take the square of that.

An answer's marks are its route's and its visitor. It is listed under each of its rare ones. Answers
that differ only in those are equal for a request that has none of them, so the latest stands for
them all, under `_ALWAYS`.
"""

from __future__ import annotations

import json

FEW = 8  # so many answers are all ranked

_ALWAYS, _VISITOR = "*", "by:"

BUILD = f"""
CREATE TABLE marks AS
    SELECT answers.key, value AS mark, answers.rowid AS answer,
        count(*) OVER same * count(*) OVER same <= crowds.size AS is_rare
    FROM (SELECT key, count(*) AS size FROM answers GROUP BY key HAVING size > {FEW}) AS crowds
    CROSS JOIN answers USING (key),
        json_each(
            '[' || replace(json_quote('{_VISITOR}' || visitor || ' ' || route), ' ', '","') || ']'
        )
    WINDOW same AS (PARTITION BY answers.key, value);
CREATE TABLE shortlist (key, mark, answer, PRIMARY KEY (key, mark, answer)) WITHOUT ROWID;
INSERT OR IGNORE INTO shortlist SELECT key, mark, answer FROM marks WHERE is_rare;
INSERT OR IGNORE INTO shortlist SELECT key, '{_ALWAYS}', answer FROM (
    SELECT key, answer, row_number() OVER (
        PARTITION BY key, status, kind, is_cut, common ORDER BY date DESC, answer DESC
    ) AS place
    FROM (
        SELECT answer, group_concat(mark) FILTER (WHERE NOT is_rare) AS common
        FROM marks GROUP BY answer
    ) CROSS JOIN answers ON answers.rowid = answer
) WHERE place = 1;
DROP TABLE marks;
"""
LISTED = """rowid IN (
    SELECT answer FROM shortlist WHERE key = :key AND mark IN (SELECT value FROM json_each(:listed))
)"""


def listed_under(visitor: str, marks: list[str]) -> str:
    """The value of `:listed` for a request."""
    return json.dumps([_ALWAYS, _VISITOR + visitor, *marks])
