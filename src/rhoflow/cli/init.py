"""list the bundled example cases, or write one out with the files it needs"""

import tomllib
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rhoflow.cli.ranks import say
from rhoflow.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="leave it out to see the list")
    parser.add_argument("--out", type=Path, default=Path(), metavar="DIR", help="default: here")


def bundled_cases() -> dict[str, Path]:
    """A wheel carries the checkout's examples and meshes inside the package."""
    package = Path(__file__).parents[1]
    root = package / "bundled" if (package / "bundled").is_dir() else package.parents[1]
    return {path.stem: path for path in sorted(root.glob("examples/*.toml"))}


def execute(arguments: Namespace) -> None:
    cases = bundled_cases()
    if arguments.name is None:
        for name, path in cases.items():
            say(f"{name:<18} {path.read_text('utf-8').splitlines()[0].removeprefix('# ')}\n")
        say("\n`rhoflow init NAME` writes one out.\n")
        return
    if not (case := cases.get(arguments.name.removesuffix(".toml"))):
        raise InputError(f"there is no example {arguments.name!r}; choose from {', '.join(cases)}")
    contents = {arguments.out / name: content for name, content in _files_of(case).items()}
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} exists already; move it, or use --out")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)
    say(f"Wrote {', '.join(map(str, contents))}. Next: rhoflow run {arguments.out / case.name}\n")


def _files_of(case: Path) -> dict[str, bytes]:
    """The case, with its mesh and the mesh's source beside it."""
    text = case.read_text("utf-8")
    if not (mesh := tomllib.loads(text)["domain"].get("mesh")):
        return {case.name: text.encode()}
    sources = (case.parent / mesh, (case.parent / mesh).with_suffix(".geo"))
    edited = text.replace(mesh, Path(mesh).name).encode()
    return {case.name: edited} | {path.name: path.read_bytes() for path in sources}
