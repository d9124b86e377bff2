"""Wheels, and clean environments outside the checkout to try them in."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from members import ROOT, SETTINGS, Member


@dataclass(frozen=True)
class Environment:
    """A virtual environment that knows nothing of the checkout. Commands run in `folder`."""

    folder: Path

    def clear(self) -> None:
        self.run("uv", "venv", "--quiet", "--clear", "--python", sys.executable, "venv")

    def install(self, *arguments: object) -> None:
        self.run("uv", "pip", "install", "--quiet", "--exclude-newer", SETTINGS["exclude-newer"], *arguments)

    def run(self, *command: object) -> None:
        venv = self.folder / "venv"
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        variables |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        # Bytecode outlives `clear`, so that torch is compiled once.
        variables["PYTHONPYCACHEPREFIX"] = str(self.folder / "bytecode")
        words = [str(word) for word in command]
        print("+", shlex.join(words), flush=True)
        if status := subprocess.run(words, cwd=self.folder, env=variables).returncode:
            raise SystemExit(f"error: {shlex.join(words)} ended with status {status}")

    def build(self, members: Iterable[Member], out: Path) -> dict[str, Path]:
        """Each member's wheel, built from its source archive."""
        wheels = {}
        for member in members:
            self.run("uv", "build", "--quiet", "--project", ROOT, "--package", member.name, "--out-dir", out)
            wheels[member.name] = out / f"{member.module}-{member.version}-py3-none-any.whl"
        return wheels


@contextmanager
def environment() -> Iterator[Environment]:
    with TemporaryDirectory() as folder:
        yield Environment(Path(folder))
