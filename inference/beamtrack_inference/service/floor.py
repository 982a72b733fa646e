"""A ROS map (map_server's YAML file and its image), as the dashboard draws it."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Annotated, Literal

import yaml
from PIL import Image, ImageOps
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file

MAX_YAML_BYTES = 1 << 16
MAX_PIXELS = 4096
"""A side. Larger images are scaled down, as browsers draw them slowly."""
RAW_SHADES = [round(254 * (1 - value / 100)) if value <= 100 else 205 for value in range(256)]
"""In `mode: raw` a pixel is the occupancy in percent, or unknown. These are map_saver's greys."""


class _MapFile(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    image: Path
    resolution: float = Field(gt=0)
    origin: tuple[float, float, float]
    negate: bool = False
    mode: Annotated[
        Literal["trinary", "scale", "raw"], BeforeValidator(lambda mode: str(mode).lower())
    ] = "trinary"

    @field_validator("origin", mode="before")
    @classmethod
    def _level(cls, origin: object) -> object:
        """map_saver itself writes a yaw of -nan for a map that is not turned."""
        if isinstance(origin, list) and origin and str(origin[-1]).lstrip("-.").lower() == "nan":
            return [*origin[:-1], 0.0]
        return origin


@dataclass(frozen=True)
class Floor:
    """An image in which walls are dark, and where it lies in the map frame."""

    png: bytes
    origin: tuple[float, float, float]
    """x, y and yaw of the lower left corner."""
    size: tuple[float, float]
    """Width and height in metres."""


def read_floor(path: Path) -> Floor:
    require_file(path, "a ROS map")
    not_a_map = f"{path}: is not a ROS map; name the YAML file that map_saver wrote"
    if path.stat().st_size > MAX_YAML_BYTES:
        raise BeamtrackError(not_a_map)
    try:
        fields = _MapFile.model_validate(yaml.safe_load(path.read_bytes()))
    except ValidationError as error:
        problem = error.errors()[0]
        cause = f" ({problem['loc'][0]}: {problem['msg']})" if problem["loc"] else ""
        raise BeamtrackError(not_a_map + cause) from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise BeamtrackError(not_a_map) from error
    image_path = path.parent / fields.image
    require_file(image_path, "a map's image")
    try:
        with Image.open(image_path) as opened:
            image = opened.convert("L")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise BeamtrackError(f"{image_path}: is not an image, or is cut off") from error
    if fields.mode == "raw":
        image = image.point(RAW_SHADES)
    elif fields.negate:
        image = ImageOps.invert(image)
    size = (image.width * fields.resolution, image.height * fields.resolution)
    image.thumbnail((MAX_PIXELS, MAX_PIXELS))
    png = BytesIO()
    image.save(png, "PNG")
    return Floor(png.getvalue(), fields.origin, size)
