"""The usual name and the unit of a column, however another program spells them."""

import re

from beamtrack_api.errors import BeamtrackError

Column = tuple[str, str]
"""A name and a unit."""

MAX_NAME_LENGTH = 200
UNIT = re.compile(r"(.+?)(?:\s*[(\[](.*)[)\]]|[_ ](s|[mun]s|[cm]?m|rad|deg|db|utc))", re.IGNORECASE)
SECTOR = re.compile(r"(?:s|sector)_?(-?\d{1,18})")
PATH = r"(?:.*[._/])?"
"""What ROS tools put before a field's name, as in field.pose.pose.position.x."""
STAMP = re.compile(rf"{PATH}header[._/]stamp(?:[._/]secs?)?")
SPELLINGS = {
    re.compile(pattern): usual
    for pattern, usual in {
        r"t|timestamp|stamp|datetime": "time",
        rf"{PATH}header[._/]stamp[._/](?:nanosec|nsecs)": "nanosec",
        r"(?:field\.)?theta|heading": "yaw",
        rf"(?:{PATH}header[._/])?frame_id": "frame",
        rf"{PATH}child_frame_id": "child_frame",
        rf"(?:{PATH}(?:position|translation|pos|p_rs_r)[._/]?|[tp]_?|field\.)([xyz])": r"\1",
        rf"(?:{PATH}(?:orientation|rotation|quaternion|quat|q_rs)[._/]?q?|q_)([wxyz])": r"q\1",
    }.items()
}
POSE_COLUMNS = ("time", "x", "y", "z", "yaw", "qx", "qy", "qz", "qw", "station", "frame")


def usual_columns(cells: list[str]) -> list[Column]:
    columns = list(map(name_and_unit, cells))
    # Beside a message's own stamp, the column `time` of a ROS tool is only when it arrived.
    if any(STAMP.fullmatch(name) for name, _ in columns):
        renamed = ({"time": ""}.get(name, name) for name, _ in columns)
        names = ["time" if STAMP.fullmatch(name) else name for name in renamed]
        columns = list(zip(names, (unit for _, unit in columns), strict=True))
    # Another spelling stands for the usual name only if no column has that name already.
    written = {name for name, _ in columns}
    return [(name if (usual := _usual(name)) in written else usual, unit) for name, unit in columns]


def name_and_unit(cell: str) -> Column:
    name, unit = cell.strip().lstrip("#% ")[:MAX_NAME_LENGTH], ""
    if match := UNIT.fullmatch(name):
        name, unit = match[1], match[2] or match[3] or ""
    name = name.lower().replace(" ", "_")
    if match := SECTOR.fullmatch(name):
        name = f"s{int(match[1])}"
    return name, unit.strip()


def _usual(name: str) -> str:
    if not SECTOR.fullmatch(name):
        for pattern, usual in SPELLINGS.items():
            if match := pattern.fullmatch(name):
                return match.expand(usual)
    return name


def parse_choice(text: str) -> dict[Column, str]:
    """From `--columns time=1,x (mm)=east`: for each column, its number or its name in the file."""
    choice = {}
    for part in text.split(","):
        role, _, where = part.partition("=")
        column = name_and_unit(role)
        if column[0] not in POSE_COLUMNS or not where.strip():
            raise BeamtrackError(
                f"--columns: cannot read {part!r}; write it like time=1,x=east,y=north, "
                f"with any of {', '.join(POSE_COLUMNS)}"
            )
        choice[column] = name_and_unit(where)[0]
    return choice


def chosen_columns(
    cells: list[str], found: list[Column], choice: dict[Column, str]
) -> list[Column]:
    """`found` with the user's choice in it. Empty if these cells lack a column that was chosen."""
    places = {name_and_unit(cell)[0]: place for place, cell in enumerate(cells)}
    places |= {str(place + 1): place for place in range(len(cells))}
    if not places.keys() >= set(choice.values()):
        return []
    roles = {name for name, _ in choice}
    # Nanoseconds belong to the stamp that was found, and to no other time.
    roles |= {"nanosec"} if "time" in roles else set()
    columns = [("" if name in roles else name, unit) for name, unit in found]
    for (name, unit), where in choice.items():
        columns[places[where]] = (name, unit or found[places[where]][1])
    return columns
