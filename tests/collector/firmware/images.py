"""Small images with the stock one's outline, built without the product's code."""

import os
import struct
import zlib
from pathlib import Path

import pytest

from tests.ssh_servers import unavailable


def small_ucode():
    """No-ops, with the two hook sites as the stock ucode has them."""
    ucode = bytearray(bytes.fromhex("e078") * (0x1B6B4 // 2))
    ucode[0xF4D4:0xF4DC] = bytes.fromhex("8e096ffc331adc30")
    return ucode


def image_bytes(ucode=None, version=b"5.2.0.18"):
    header = b"0126" + struct.pack("<4I32s", 0, 0, 1, 0, b"FW version: " + version)
    records = [
        (6, 0, header),
        (2, 0, struct.pack("<I", 0x8C0000) + b"firmware"),
        (2, 1024, struct.pack("<I", 0x920000) + (small_ucode() if ucode is None else ucode)),
        (1, 3072, struct.pack("<II", 0xABCDDCBA, 1 << 6)),
    ]
    content = bytearray().join(struct.pack("<HHI", k, f, len(p)) + p for k, f, p in records)
    content[24:28] = struct.pack("<I", len(content))
    content[16:20] = struct.pack("<I", zlib.crc32(content))
    return bytes(content)


def other_patch(variant=0, delay_slot="661ac430"):
    """Both calls changed and the delay slot assembled anew, as nexmon-arc does it."""
    ucode = small_ucode() + bytes([variant]) * 0x100
    ucode[0xF486:0xF48A] = bytes.fromhex("7e0a0006")
    ucode[0xF4D4:0xF4DC] = bytes.fromhex(f"560a2006 {delay_slot}")
    return image_bytes(ucode)


def stock_path():
    """Qualcomm's image, which this project may not ship."""
    if "BEAMTRACK_STOCK_FIRMWARE" not in os.environ:
        pytest.skip("set BEAMTRACK_STOCK_FIRMWARE to the stock wil6210.fw 5.2.0.18")
    path = Path(os.environ["BEAMTRACK_STOCK_FIRMWARE"])
    if not path.is_file():
        unavailable(f"BEAMTRACK_STOCK_FIRMWARE names {path}, which is absent")
    return path
