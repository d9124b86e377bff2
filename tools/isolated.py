"""Test members' built wheels, each in a clean environment with only what it declares.

    python tools/isolated.py rs-io rs-metrics [--lowest] [pytest's options]

`workspace` stands for all the wheels together, under the tests that cross packages.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from environments import Environment, environment
from members import MEMBERS, ROOT, Member

WORKSPACE = "workspace"
# It builds only with a CUDA compiler.
_UNTESTED_EXTRAS = {"mamba-ssm"}
# Doctests are taken from the installed package, so the sources cannot stand in for a file that the wheel lacks.
_PYTEST = "python", "-m", "pytest", "--config-file", ROOT / "pyproject.toml", "-p", "no:cacheprovider", "--pyargs"


def check_member(
    clean: Environment, member: Member, wheels: dict[str, Path], lowest: bool, options: Sequence[str]
) -> None:
    needed, extras = (
        member.with_siblings(),
        sorted(member.project.get("optional-dependencies", {}).keys() - _UNTESTED_EXTRAS),
    )
    clean.clear()
    clean.install(*_requirements(needed, wheels, lowest))
    # First without extras and test tools, which would hide a dependency that is not declared.
    clean.run("python", "-c", f"from {member.module} import *")
    clean.run("python", "-m", "doctest", "-o", "NORMALIZE_WHITESPACE", member.path / "README.md")
    if extras:
        flags = [word for extra in extras for word in ("--extra", extra)]
        clean.install(*_requirements([member], wheels, lowest), *flags)
    clean.install("--group", f"{member.path / 'pyproject.toml'}:test")
    clean.run(*_PYTEST, member.module, member.path / "tests", *options)


def check_workspace(clean: Environment, wheels: dict[str, Path], lowest: bool, options: Sequence[str]) -> None:
    clean.clear()
    clean.install(*_requirements(list(MEMBERS.values()), wheels, lowest), "--extra=onnx", "--extra=backbones")
    clean.install("--group", f"{ROOT / 'pyproject.toml'}:test")
    clean.run(*_PYTEST, ROOT / "tests", *options)


def _requirements(members: list[Member], wheels: dict[str, Path], lowest: bool) -> list[object]:
    """The wheels, and their dependencies named outright, since uv lowers only those."""
    files = [word for member in members for word in (wheels[member.name], "-r", member.path / "pyproject.toml")]
    return [*files, "--no-sources", *(["--resolution", "lowest-direct"] if lowest else [])]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("members", nargs="+", choices=[*MEMBERS, WORKSPACE])
    parser.add_argument("--lowest", action="store_true", help="take the oldest version that each dependency may have")
    flags, options = parser.parse_known_args()
    with environment() as clean:
        wheels = clean.build(MEMBERS.values(), clean.folder / "dist")
        for name in flags.members:
            if name == WORKSPACE:
                check_workspace(clean, wheels, flags.lowest, options)
            else:
                check_member(clean, MEMBERS[name], wheels, flags.lowest, options)


if __name__ == "__main__":
    main()
