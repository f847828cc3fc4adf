"""Where a store is: an SQLite file, or a PostgreSQL database whose password is kept out of sight."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from autoforge.errors import UsageError

DEFAULT_PATH = Path(".autoforge/store.db")

_POSTGRES = ("postgresql", "postgres")
_SECRET_SETTINGS = ("password", "sslpassword")
_URL = re.compile(r"(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/?]*))?@)?(?P<place>[^@?]*)(?:\?(?P<query>[^@]*))?")
_MISTYPED_URL = re.compile(r"^postgres(?:ql)?(?:\+\w+)?:|(?:^|\s)password\s*=", re.IGNORECASE)
_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"


@dataclass(frozen=True)
class Database:
    """The secrets go to the driver apart from the URL, so that none of its messages can quote them."""

    url: str
    name: str
    secrets: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        return self.url


Location = Path | Database


def locate(given: str | os.PathLike[str] | Database | None) -> Location:
    """From a path, a folder, a URL or the environment."""
    if isinstance(given, Database):
        return given
    text = os.fspath(given or os.environ.get("AUTOFORGE_STORE") or DEFAULT_PATH)
    scheme, is_url, rest = text.partition("://")
    system = scheme.partition("+")[0].strip().lower()
    if is_url and system in _POSTGRES:
        return _database(rest.strip())
    if _MISTYPED_URL.search(text):  # as a path, it would put the password in a file's name
        raise UsageError(f"give a PostgreSQL store as {_FORM}.")
    if is_url and system != "sqlite":
        raise UsageError(f"a store is a file, an sqlite:/// URL or a postgresql:// URL, and this one is {scheme}://")
    path = Path(rest[1:] if is_url else text).expanduser()
    return path / DEFAULT_PATH.name if os.path.isdir(path) or text.endswith("/") else path  # noqa: PTH112 (Path raises)


def folder_of(store: Location) -> Path:
    """Where the files that belong with a store are kept."""
    return (store if isinstance(store, Path) else DEFAULT_PATH).absolute().parent


def _database(rest: str) -> Database:
    parts = _URL.fullmatch(rest)
    settings = [pair.partition("=") for pair in (parts["query"] or "").split("&") if pair] if parts else []
    if not parts or not all(equals for _, equals, _ in settings):
        raise UsageError(
            f"the store's URL is not of the form {_FORM}. In a name or a password, write @ / ? & as %40 %2F %3F %26."
        )
    secrets = {"password": unquote(parts["password"])} if parts["password"] else {}
    secrets |= {unquote(name): unquote(value) for name, _, value in settings if unquote(name) in _SECRET_SETTINGS}
    query = "&".join(f"{name}={value}" for name, _, value in settings if unquote(name) not in _SECRET_SETTINGS)
    user = f"{parts['user']}@" if parts["user"] else ""
    url = f"postgresql://{user}{parts['place']}{'?' * bool(query)}{query}"
    return Database(url, unquote(parts["place"].partition("/")[2]) or "PostgreSQL", tuple(secrets.items()))
