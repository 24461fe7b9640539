"""An object in S3, Google Cloud Storage or Azure Blob Storage."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import ObjectStore, from_url

from crawler.model.errors import UsageError
from crawler.model.masking import MASK, is_secret, mask_text, printable

# For each scheme, the sets of variables that give credentials; an error names the first. With none
# of them, the library would ask the machine's metadata address, and only once the crawl is over.
_CREDENTIALS = {
    "s3": [
        "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY",
        "AWS_WEB_IDENTITY_TOKEN_FILE AWS_ROLE_ARN",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        "AWS_METADATA_ENDPOINT",
    ],
    "gs": [
        "GOOGLE_APPLICATION_CREDENTIALS",
        "GOOGLE_SERVICE_ACCOUNT",
        "GOOGLE_SERVICE_ACCOUNT_KEY",
        "GCE_METADATA_HOST",
    ],
    "az": [
        "AZURE_STORAGE_ACCOUNT_NAME AZURE_STORAGE_ACCOUNT_KEY",
        "AZURE_STORAGE_SAS_TOKEN",
        "AZURE_CLIENT_ID AZURE_TENANT_ID AZURE_CLIENT_SECRET",
        "AZURE_CLIENT_ID AZURE_TENANT_ID AZURE_FEDERATED_TOKEN_FILE",
        "AZURE_MSI_ENDPOINT",
    ],
}
_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
_ENDPOINT = re.compile(
    r"(AWS|AZURE)(_METADATA|_STORAGE|_MSI|_IDENTITY)?_ENDPOINT(_URL(_S3|_STS)?)?"
)
_PATIENCE = timedelta(minutes=2)  # for one request; its signature must outlast this
_SMALLEST_PART = 8 * 2**20
_MOST_PARTS = 9000  # S3 takes 10,000
_SHORTEST_SECRET = 6  # hiding a shorter value would garble the message


class CloudObject:
    """Making one sends nothing. Its failures are `OSError`s, with no secret in them."""

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        self._scheme = scheme.lower()
        bucket, _, self._key = rest.partition("/")
        self._check_variables(url)
        with self._as_os_error():
            self._store: ObjectStore = from_url(
                f"{self._scheme}://{bucket}",
                # Only an endpoint that the user names can be plain HTTP.
                client_options={"allow_http": True, "timeout": timedelta(minutes=5)},
                # It stops at either limit, and its first waits are short, so only time may count.
                retry_config={"max_retries": 10_000, "retry_timeout": _PATIENCE},
            )

    async def exists(self) -> bool:
        with self._as_os_error():
            try:
                await self._store.head_async(self._key)
            except FileNotFoundError:
                return False
        return True

    async def upload(self, file: Path) -> None:
        """The object appears, or is replaced, only when its last part has arrived."""
        part = max(_SMALLEST_PART, file.stat().st_size // _MOST_PARTS)
        with self._as_os_error():
            await self._store.put_async(self._key, file, chunk_size=part, max_concurrency=4)

    def _check_variables(self, url: str) -> None:
        ways = [way.split() for way in _CREDENTIALS[self._scheme]]
        if not any(all(map(os.environ.get, way)) for way in ways):
            raise UsageError(f"there are no credentials for {url}; set {' and '.join(ways[0])}")
        # The library panics at these, and prints the value.
        for name, value in self._variables().items():
            if name.endswith(("_KEY_ID", "_ACCESS_KEY", "_TOKEN", "_REGION")):
                if not re.fullmatch(r"[ -~]*", value):
                    raise UsageError(f"{name} has a line break or another stray character in it")
            elif _ENDPOINT.fullmatch(name) and not re.fullmatch(r"https?://[!-~]+", value):
                raise UsageError(f"{name} must be a URL that starts with https:// or http://")

    def _variables(self) -> dict[str, str]:
        prefix = _PREFIXES[self._scheme]
        return {name: value for name, value in os.environ.items() if name.startswith(prefix)}

    @contextlib.contextmanager
    def _as_os_error(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            raise OSError(self._cause(str(error))) from None

    def _cause(self, text: str) -> str:
        for name, value in self._variables().items():
            if len(value) >= _SHORTEST_SECRET and (is_secret(name) or name.endswith("_KEY")):
                text = text.replace(value, MASK)
        # The rest of a server's answer can repeat the signed request.
        if answer := re.search(r"<Code>(.*?)</Code>\s*<Message>([^<\n]*)", text):
            return printable(mask_text(f"{answer[1]}: {answer[2]}"))
        line = printable(mask_text(text.partition("\n")[0]))
        reason = re.search(r"Connection refused|dns error|TimedOut|InvalidCertificate", text)
        return f"{line} ({reason[0]})" if reason else line
