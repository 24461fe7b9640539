"""Walls, the cache and archives all go by these."""

import pytest

from crawler.model.credentials import has_password_input, is_password, mentions_password


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (b'<input type = "password">', True),
        (b"<INPUT TYPE=PASSWORD>", True),
        (b"<input type\n='passWord'>", True),
        (b'<input type="text" name="password">', False),
        (b"<p>Type your password</p>", False),
    ],
)
def test_a_password_input_is_known_however_it_is_spelled(page, expected):
    assert has_password_input(page) is expected


@pytest.mark.parametrize("name", ["password", "user[pass]", "userpass", "Passwort", "pw", "j_pwd"])
def test_these_name_a_password(name):
    assert is_password(name)
    assert mentions_password(b'mutation {in(%s: "x")}' % name.encode())


@pytest.mark.parametrize("name", ["p", "bypass", "compass", "passenger", "pass_id", "upward"])
def test_these_do_not(name):
    assert not is_password(name)
    assert not mentions_password(b'query {find(%s: "x")}' % name.encode())
