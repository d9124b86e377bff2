"""Check a release's tag, version and changelog, then build its files and test the wheel.

    python tools/release.py rs-blocks-v0.2.0 [pytest's options]

It publishes nothing. The files go to dist/TAG, and the release's notes to dist/TAG.md.
"""

import argparse
import re
import shutil

from environments import environment
from isolated import check_member
from members import MEMBERS, ROOT, Member


def tagged(tag: str) -> Member:
    name, _, version = tag.rpartition("-v")
    if name not in MEMBERS:
        raise SystemExit(f"error: the tag is {tag}: give NAME-vVERSION, with a name among {', '.join(MEMBERS)}")
    if version != (member := MEMBERS[name]).version:
        raise SystemExit(f"error: the tag is {tag}, but {name}'s pyproject.toml has the version {member.version}")
    return member


def notes(member: Member) -> str:
    """The changelog's first section, which must be that of the member's version."""
    changelog = (member.path / "CHANGELOG.md").read_text(encoding="utf-8")
    first = re.search(r"^## (.*)((?:\n(?!## ).*)*)", changelog, re.MULTILINE)
    if not first or first[1].strip() != member.version or not first[2].strip():
        raise SystemExit(f"error: {member.name}'s CHANGELOG.md must begin with '## {member.version}' and its changes")
    return first[2].strip() + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tag")
    flags, options = parser.parse_known_args()
    member, out = tagged(flags.tag), ROOT / "dist" / flags.tag
    # The siblings' wheels are attached too, so none of them may hold changes that are not released.
    sections = {it.name: notes(it) for it in member.with_siblings()}
    with environment() as clean:
        wheels = clean.build(member.with_siblings(), built := clean.folder / "dist")
        check_member(clean, member, wheels, False, options)
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(built, out, ignore=shutil.ignore_patterns(".*"))
    (out.parent / f"{flags.tag}.md").write_text(sections[member.name], encoding="utf-8")
    print(f"Ready: {out}")


if __name__ == "__main__":
    main()
