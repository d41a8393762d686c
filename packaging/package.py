"""Writes the wheel and the archive: package.py CHECKOUT. `./dev package` runs it."""

import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path


def build_wheel(root: Path, folder: Path) -> Path:
    settings = [f"build-dir={root / '.dev/package'}", "wheel.tags=py3-none-manylinux_2_28_x86_64"]
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", str(folder)]
    command += [f"--config-settings={setting}" for setting in settings]
    subprocess.run([*command, root], check=True, stdout=sys.stderr)
    (wheel,) = folder.glob("*.whl")
    return wheel


def archive_of(wheel: Path) -> Path:
    """The wheel's data are a whole installation."""
    stem = f"looptap-{wheel.name.split('-')[1]}-linux-x86_64"
    path = wheel.with_name(f"{stem}.tar.gz")
    with zipfile.ZipFile(wheel) as source, tarfile.open(path, "w:gz") as archive:
        for member in source.infolist():
            if name := member.filename.partition(".data/data/")[2]:
                entry = tarfile.TarInfo(f"{stem}/{name}")
                entry.size, entry.mtime = member.file_size, int(time.time())
                entry.mode = (member.external_attr >> 16) & 0o755
                archive.addfile(entry, source.open(member))
    return path


def main(root: Path) -> None:
    (root / "dist").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root / "dist") as work:
        wheel = build_wheel(root, Path(work))
        for file in (wheel, archive_of(wheel)):
            print(shutil.move(file, root / "dist" / file.name))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
