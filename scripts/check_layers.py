"""Fails if a folder includes a later one, a feature is named outside its folders, or two types share a name."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE_SUFFIXES = {".h", ".cpp", ".cu"}
TYPE_DEFINITION = re.compile(r"(?:class|struct|union|enum(?: class)?) (\w+)(?: final)?(?: [:{]|$)")

# Features that go in through a seam: a pattern for their names, and the places that may use them.
EVERY_FEATURE = ("config/", "compat/", "cli/arguments.cpp")
FEATURES = {
    r"transformer.?xl|transfo.?xl": ("models/transformer_xl/", "models/families."),
    r"lomo": ("optim/lomo/", "optim/rules."),
    r"image|video": ("data/media/", "nn/vision/", "models/vision/", "models/families."),
}
# Other people's names that happen to match, and the one file that may use each.
BORROWED_NAMES = {
    "report/cairo/figure.cpp": "cairo_image_surface_create",  # Cairo's bitmap, which a chart is drawn on.
    "data/chat/named/llama_factory_table.cpp": '"video_llava"',  # What LLaMA-Factory calls a chat template.
}


def folder_order(root: Path) -> list[str]:
    """The build's own list, lowest first."""
    listed = re.search(r"set\(KEEL_FOLDERS([^)]*)\)", (root / "CMakeLists.txt").read_text())
    return listed[1].split() if listed else []


def shared_types(text: str) -> Iterator[tuple[int, str]]:
    """The lines and full names of the types that the linker sees. It relies on clang-format's layout."""
    namespaces: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        if opened := re.match(r"namespace ?([\w:]*) \{$", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            del namespaces[-1:]
        elif (defined := TYPE_DEFINITION.match(line)) and all(namespaces):
            yield number, "::".join([*namespaces, defined[1]])


def faults(root: Path) -> Iterator[str]:
    order = folder_order(root)
    # The linker would silently give two types of one name the same destructor.
    type_homes: dict[str, str] = {}
    for path in sorted(path for path in (root / "src").rglob("*") if path.suffix in SOURCE_SUFFIXES):
        name = path.relative_to(root / "src").as_posix()
        folder = name.split("/")[0]
        if folder not in order:
            yield f"src/{name}: {folder} is not among KEEL_FOLDERS in CMakeLists.txt"
            continue
        text = path.read_text()
        for number, defined in shared_types(text):
            if (home := type_homes.setdefault(defined, name)) != name:
                yield f"src/{name}:{number}: `{defined}` is defined in src/{home} too"
        later = order[order.index(folder) + 1 :]
        foreign = [pattern for pattern, homes in FEATURES.items() if not name.startswith(homes + EVERY_FEATURE)]
        for number, line in enumerate(text.splitlines(), 1):
            included = re.match(r'\s*#\s*include\s*["<](\w+|\.\.)/', line)
            if included and included[1] in [*later, ".."]:
                yield f"src/{name}:{number}: {folder} includes {included[1]}, which comes after it"
            own_text = line.replace(BORROWED_NAMES.get(name, ""), "")
            if foreign and (named := re.search("|".join(foreign), own_text, re.IGNORECASE)):
                yield f"src/{name}:{number}: `{named[0]}` is named outside its own folders"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT)) or None)
