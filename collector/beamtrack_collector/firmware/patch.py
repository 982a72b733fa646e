"""Apply the patch that firmware_patches/ compiles to, and tell which patch an image has."""

from enum import Enum
from importlib.resources import files
from pathlib import Path

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import whole_file
from beamtrack_collector.firmware.image import COMMENT, DATA, HEADER, Image, read_image
from beamtrack_collector.stock_firmware import STOCK_SHA256, STOCK_VERSION

STOCK_SITES = {
    0xF486: bytes.fromhex("e078e078"),
    0xF4D4: bytes.fromhex("8e096ffc331adc30"),
}
"""By offset in the ucode: two no-ops after a frame arrives, and the call that reads its SNR."""
CALL_BYTES = 4
DELAY_SLOTS = (bytes.fromhex("331adc30"), bytes.fromhex("661ac430"))
"""One store, `stw r3,[gp,0x66]`, as the stock image encodes it and as nexmon-arc's build does."""
CODE = slice(0x1B700, 0x1D000)
"""The unused part of the ucode that holds the patch's code."""
MARK = b"beamtrack\0"
WHERE_TO_GET = f"take wil6210.fw {STOCK_VERSION} from Debian's firmware-atheros"


class Patch(Enum):
    NONE = "not patched"
    OURS = "patched by beamtrack; this patch has never run on a radio"
    OTHER = "patched at both hooks by another tool, such as nexmon-arc"
    UNKNOWN = f"unknown: this is not {STOCK_VERSION} with both hooks or neither"


def patch_of(image: Image) -> Patch:
    ucode = image.ucode
    found = [(ucode[at : at + len(stock)], stock) for at, stock in STOCK_SITES.items()]
    if all(site == stock for site, stock in found):
        return Patch.NONE
    # Each patch replaces both calls, and keeps the store in the second one's delay slot.
    calls_kept = any(site[:CALL_BYTES] == stock[:CALL_BYTES] for site, stock in found)
    if calls_kept or found[-1][0][CALL_BYTES:] not in DELAY_SLOTS:
        return Patch.UNKNOWN
    return Patch.OURS if MARK in ucode[CODE] else Patch.OTHER


def compiled_patch() -> dict[int, bytes]:
    """Bytes by their offset in the ucode. The file is objcopy's: `@offset`, then hex."""
    text = (files("beamtrack_collector.firmware") / "patch.hex").read_text("ascii")
    pieces = (piece.partition("\n") for piece in text.split("@")[1:])
    return {int(offset, 16): bytes.fromhex(code) for offset, _, code in pieces}


def apply_patch(stock: Image) -> Image:
    """The ucode comes out at its full size: its zeros are all that clears the ring on the chip."""
    ucode = bytearray(stock.ucode)
    if patch_of(stock) is not Patch.NONE or any(ucode[CODE.start :]):
        raise BeamtrackError(f"the ucode is not the one that the patch fits; {WHERE_TO_GET}")
    for offset, code in compiled_patch().items():
        ucode[offset : offset + len(code)] = code
    return stock.with_ucode(bytes(ucode))


def patch_file(path: Path, output: Path, *, overwrite: bool = False) -> Image:
    stock = read_image(path)
    if stock.sha256 != STOCK_SHA256:
        patched = patch_of(stock) in (Patch.OURS, Patch.OTHER)
        cause = "is already patched" if patched else f"has sha256 {stock.sha256[:16]}..."
        raise BeamtrackError(
            f"{path}: is not the stock image (version {stock.version}, {cause}); {WHERE_TO_GET}"
        )
    if output.exists() and output.samefile(path):
        raise BeamtrackError(f"{output}: is the stock image itself; choose another name")
    image = apply_patch(stock)
    with whole_file(output, overwrite=overwrite) as scratch:
        scratch.write_bytes(image.content)
    return image


def describe(image: Image) -> list[str]:
    verdict = "right" if image.crc == image.stored_crc else f"WRONG: should be {image.crc:08x}"
    lines = [
        f"version  {image.version}",
        f"size     {len(image.content):,} bytes",
        f"sha256   {image.sha256}" + (" (the stock image)" * (image.sha256 == STOCK_SHA256)),
        f"CRC      {image.stored_crc:08x} ({verdict})",
        f"patch    {patch_of(image).value}",
        f"records  {len(image.records)}",
    ]
    names = {HEADER: "header", DATA: "data", COMMENT: "comment"}
    for record in image.records:
        place = "" if record.address is None else f", loads at {record.address:#x}"
        name = names.get(record.kind, f"type {record.kind}")
        lines.append(f"  {name:8}{len(record.payload):9,} bytes{place}")
    return lines
