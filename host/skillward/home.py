"""The state folder and its layout. No skill can see it, except its own state and temp files."""

import hashlib
import os
import tempfile
from pathlib import Path
from urllib.parse import quote

import platformdirs


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        chosen = path or os.environ.get("SKILLWARD_HOME") or platformdirs.user_data_dir("skillward")
        self.spelled = os.path.abspath(os.path.expanduser(chosen))
        self.root = Path(self.spelled).resolve()
        self.audit, self.audit_folder = self.root / "audit.jsonl", self.root / "audit"

    def folder(self, *names: str) -> Path:
        """A folder in the state folder, made on first use, for the host's user alone."""
        path = self.root
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in names:
            (path := path / name).mkdir(mode=0o700, exist_ok=True)
        return path

    def log(self, name: str) -> Path:
        return self.folder("logs") / f"{folder_name(name)}.log"


def folder_name(name: str | None) -> str:
    """A path component that no other name shares, and that leads nowhere else."""
    if name is None:
        return "@default"
    quoted = quote(name, safe="@", errors="surrogatepass")
    if not quoted or quoted[0] in ".@":
        quoted = f"%{ord(quoted[0]):02X}{quoted[1:]}" if quoted else "@empty"
    return quoted if len(quoted) <= 200 else f"@{digest(quoted)}"


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def write_whole(path: Path, data: bytes) -> None:
    """Another process sees the old file or the new one, and never a part."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(data)
    os.replace(draft.name, path)
