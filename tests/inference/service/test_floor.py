from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from beamtrack_api.errors import BeamtrackError
from beamtrack_inference.service.floor import read_floor


def test_a_raw_map_with_the_yaw_that_map_saver_writes(tmp_path):
    Image.fromarray(np.array([[0, 100, 255]], np.uint8)).save(tmp_path / "room.pgm")
    text = "image: room.pgm\nmode: raw\nresolution: 0.5\norigin: [-0.5, -0.25, -nan]\n"
    (tmp_path / "room.yaml").write_text(text)
    floor = read_floor(tmp_path / "room.yaml")
    assert floor.origin == (-0.5, -0.25, 0)
    assert np.array(Image.open(BytesIO(floor.png))).tolist() == [[254, 0, 205]]
    (tmp_path / "room.yaml").write_text(text.replace("raw", "rwa"))
    with pytest.raises(BeamtrackError, match="mode: Input should be 'trinary'"):
        read_floor(tmp_path / "room.yaml")
