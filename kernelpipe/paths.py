"""Local paths and fsspec URLs behind one type.

Paths travel in tasks, logs and stored files, so none may hold a secret: each process finds its
credentials in its own environment.
"""

import re
import stat
from pathlib import Path
from typing import Any, cast

lazy import fsspec
lazy from upath import UPath

from kernelpipe.errors import InputError

# One slash will do, as pathlib makes s3:/bucket of s3://bucket.
_URL = re.compile(r"([A-Za-z][\w+]+(?:::[\w+]+)*)://?(.*)", re.DOTALL)
_CREDENTIALS = (
    "It would show in tasks and logs. Give the plain URL, and put the credentials in each "
    "process's environment, such as AWS_ACCESS_KEY_ID, or in fsspec's configuration."
)


def located(value: Any) -> Path:
    """A Path, or for a URL a UPath, which has the same methods."""
    is_upath = hasattr(value, "storage_options")
    match = _URL.fullmatch(str(value))
    if match is None:
        return Path(value)
    protocol, rest = match[1].lower(), match[2]
    if protocol in ("file", "local"):
        return Path(rest if str(value).startswith(f"{match[1]}://") else "/" + rest)
    path = _remote(protocol, rest)
    if is_upath and any(path.storage_options.get(k) != v for k, v in value.storage_options.items()):
        raise InputError(f"{path} comes with storage options, such as a key. {_CREDENTIALS}")
    return cast(Path, path)


def is_url(path: Any) -> bool:
    return not isinstance(located(path), Path)


def is_file(path: Path) -> bool:
    """As Path.is_file, which at a URL would take a fault of the store for a missing file."""
    return path.exists() and stat.S_ISREG(path.stat().st_mode)


def filesystem(path: Path) -> tuple[Any, str]:
    """A URL's fsspec file system, and its name there."""
    remote = cast(Any, path)
    return remote.fs, remote.path


def _remote(protocol: str, rest: str) -> Any:
    # Azure's container@account is the one harmless use of a name before the host.
    login = r"[^/]*@" if protocol in ("http", "https") else r"[^/@]*:.*@"
    if "?" in rest or re.match(login, rest):
        raise InputError(f"The {protocol}:// URL has a password or a query. {_CREDENTIALS}")
    # fsspec would take these for a pattern, even when it removes files.
    if re.search(r"/.*[*\[]|\*", rest):
        raise InputError(f"{protocol}://{rest} has * or [ in it. Name one file or folder.")
    if "::" in protocol:
        raise InputError(f"{protocol}:// chains several file systems. Give the plain URL.")
    try:
        fsspec.get_filesystem_class(protocol)
    except ValueError:
        raise InputError(f"fsspec knows no protocol {protocol}://. Check the URL.") from None
    except ImportError as error:
        cure = "pip install 'kernelpipe[s3]'" if protocol in ("s3", "s3a") else error
        raise InputError(f"The driver for {protocol}:// is not installed: {cure}") from None
    if not rest.strip("/"):
        raise InputError(f"{protocol}:// names no bucket or host. Give the whole URL.")
    # A cached listing would hide what other processes write. SFTP has none, and refuses the option.
    options: Any = {} if protocol in ("sftp", "ssh") else {"use_listings_cache": False}
    return UPath(f"{protocol}://{rest.rstrip('/')}", **options)
