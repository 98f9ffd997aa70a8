"""What the heading of a column says about it, whatever its case or unit."""

import re
from collections.abc import Sequence
from typing import Any

_BRACKETED = re.compile(r"\([^)]*\)|\[(?!\d+\])[^]]*\]")
_LENGTHS = r"[kcdmnµμu]?m|(kilo|centi|milli|micro)?met(er|re)s?|microns?|in|inch(es)?|ft|px|deg"
_PLACES = r"coord(inate)?s?|pos(ition)?|points?|axis|loc(ation)?|cent(er|re|roid)"
_FILLER = re.compile(f"{_LENGTHS}|{_PLACES}")
_JOINED_AXIS = re.compile(rf"\b(?:(?P<before>[xyz])({_PLACES})|({_PLACES})(?P<after>[xyz]))\b")
_NUMBERED_AXIS = re.compile(r"(x |w |dim |feature )?(\d+)")
_ROW_NUMBER = re.compile(
    r"(.* )?(ids?|idx|no|nr)|(row|node|point|vertex|particle|sample) ?(ids?|index|number|names?)?"
    r"|index|level 0|unnamed 0|vtk.*ids"
)
_CATEGORY = re.compile("(.* )?(category|class|clusters?|date|group|labels?|name|tag|type)")
_MAP_AXES = (
    "east(ing)?|lon(g|gitude)?|lng",
    "north(ing)?|lat(itude)?",
    "alt(itude)?|elevation|height",
)
_WEIGHTS = {"mass", "masses", "probability", "weight", "weights"}

PLAIN, NUMBERED = "", "numbered"


def words(heading: str) -> list[str]:
    """In lower case, without what stands in brackets."""
    return re.findall(r"[^\W\d_]+|\d+", _BRACKETED.sub(" ", heading.lower()))


def axis_of(heading: str) -> tuple[str, int] | None:
    """The family of names that the heading belongs to, and its rank in that family.

    `Y (m)` and `pos_y` are PLAIN, `x2` and `Points:1` are NUMBERED, `tip_y` is of family "tip",
    and `latitude` of family "map".
    """
    text = _JOINED_AXIS.sub(r"\g<before>\g<after>", " ".join(words(heading)))
    rest = [word for word in text.split() if not _FILLER.fullmatch(word)]
    is_unit = rest and rest[0].isdecimal() and not re.match(rf"\d+$|{_PLACES}", text)  # 1/m, m2
    if not is_unit and (match := _NUMBERED_AXIS.fullmatch(" ".join(rest))):
        return NUMBERED, int(match[2][:9])
    for rank, names in enumerate(_MAP_AXES):
        if re.fullmatch(names, " ".join(rest)):
            return "map", rank
    if len(letters := [word for word in rest if word in ("x", "y", "z")]) != 1:
        return None
    rest.remove(letters[0])
    return " ".join(rest), "xyz".index(letters[0])


def twin_axes(names: Sequence[str]) -> list[int]:
    """The places of the only names that differ just by x, y and perhaps z, such as px and py."""
    families: dict[tuple[str, str], dict[str, int]] = {}
    for k, name in enumerate(" ".join(words(name)) for name in names):
        for match in re.finditer("x+|y+|z+", name):
            families.setdefault((name[: match.start()], name[match.end() :]), {})[match[0][0]] = k
    twins = [each for each in families.values() if {"x", "y"} <= each.keys()]
    return [k for _, k in sorted(twins[0].items())] if len(twins) == 1 else []


def frame_names(source: Any) -> list[str]:
    """The headings of a data frame, as of pandas or Polars. Mere column numbers are none."""
    columns = list(getattr(source, "columns", []))
    return [] if all(isinstance(name, int) for name in columns) else [*map(str, columns)]


def axis_order(names: Sequence[str]) -> list[int]:
    """The columns in the order of their axes, if all name one, and otherwise as they stand."""
    axes = [axis for name in names if (axis := axis_of(name))]
    if len(axes) == len(names) and len(dict(axes)) == 1:
        return sorted(range(len(axes)), key=axes.__getitem__)
    return twins if len(twins := twin_axes(names)) == len(names) else [*range(len(names))]


def is_weight(heading: str) -> bool:
    return not _WEIGHTS.isdisjoint(words(heading)) and not axis_of(heading)


def is_row_number(heading: str) -> bool:
    return heading in ("", "#") or bool(_ROW_NUMBER.fullmatch(" ".join(words(heading))))


def is_category(heading: str) -> bool:
    return bool(_CATEGORY.fullmatch(" ".join(words(heading))))


def is_quantity(heading: str) -> bool:
    """Whether the heading alone shows that its column holds coordinates or weights."""
    axis = axis_of(heading)
    is_axis = axis is not None and axis[0] in (PLAIN, NUMBERED) and not heading[0].isdigit()
    return is_axis or not _WEIGHTS.isdisjoint(words(heading)[:1])
