"""Fetching a store from the results page of `shotmill serve`, or a zip from any web server."""

import os
import tempfile
from contextlib import suppress
from typing import BinaryIO

import httpx

from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath
from shotmill.store.paths import CopiedPath, after_scheme, is_loopback, scheme_of, shown
from shotmill.store.zips import MAX_BYTES, read_zip

_TIMEOUT = httpx.Timeout(300, connect=10)  # The server packs a large store before it answers.


def download(address: FilePath) -> CopiedPath:
    """The store at a URL. Unless that ends in ".zip", its zip is at the URL plus ".zip"."""
    given = _parse(address)
    path, mark, query = given.raw_path.partition(b"?")
    url = given.copy_with(userinfo=b"", fragment=None, raw_path=(path := path.rstrip(b"/")) or b"/")
    name = str(url)
    # A page's query only chooses what it shows, but a zip's may be its signature.
    url = url.copy_with(raw_path=path + (mark + query if path.endswith(b".zip") else b".zip"))
    auth = (given.username, given.password) if given.userinfo else _prefect_password(url)
    with tempfile.TemporaryFile() as file:
        try:
            _fetch(url, auth, file, name)
        except httpx.HTTPError as error:
            raise ShotmillError(f"{name} cannot be fetched: {error or 'no answer'}") from None
        return read_zip(file, name)


def _parse(address: FilePath) -> httpx.URL:
    """The parser's own message is not passed on, since it may quote a part of the password."""
    with suppress(httpx.InvalidURL):
        url = httpx.URL(f"{scheme_of(address)}://{after_scheme(address)}")
        if url.host and url.path.strip("/") and b"@" not in url.raw_path + url.fragment.encode():
            return url
    raise ShotmillError(
        f"{shown(address)} is not a store's URL, such as http://host:4200/results/a.zarr. In a "
        "password or a name, write / as %2F, ? as %3F, # as %23 and @ as %40."
    )


def _prefect_password(url: httpx.URL) -> tuple[str, str] | None:
    """The password of Prefect's server, which no other server may see."""
    login = os.environ.get("PREFECT_API_AUTH_STRING", "")
    user, _, password = (login if ":" in login else f":{login}").partition(":")
    with suppress(httpx.InvalidURL):
        api = httpx.URL(os.environ.get("PREFECT_API_URL", ""))
        if login and (api.scheme, api.host, api.port) == (url.scheme, url.host, url.port):
            return user, password
    return None


def _fetch(url: httpx.URL, auth: tuple[str, str] | None, file: BinaryIO, name: str) -> None:
    # A proxy could read a password that is sent without TLS, and could not reach this machine.
    direct = is_loopback(url.host) or (auth and url.scheme == "http")
    mounts = dict.fromkeys(("http://", "https://", "all://")) if direct else None
    # httpx drops the password if it is redirected to another origin.
    with (
        httpx.Client(auth=auth, timeout=_TIMEOUT, follow_redirects=True, mounts=mounts) as client,
        client.stream("GET", url, headers={"Accept-Encoding": "identity"}) as response,
    ):
        if not response.is_success:
            raise ShotmillError(f"{name} {_refusal(response, bool(auth))}")
        for part in response.iter_raw():
            file.write(part)
            if file.tell() > MAX_BYTES:
                raise ShotmillError(
                    f"{name} is beyond the limit of {MAX_BYTES // 2**30} GiB for a zip. Download "
                    "it, unpack it, and give the folder."
                )


def _refusal(response: httpx.Response, sent_password: bool) -> str:
    if response.status_code == httpx.codes.UNAUTHORIZED:
        return (
            f"{'refused the' if sent_password else 'needs a'} password. Set PREFECT_API_URL to "
            "this server's, under the same host name, and PREFECT_API_AUTH_STRING to "
            "USER:PASSWORD. Or write http://USER:PASSWORD@HOST."
        )
    return f"cannot be fetched: HTTP {response.status_code} {response.reason_phrase}"
