import hashlib
import struct
import zlib
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.firmware import patch
from beamtrack_collector.firmware.image import MAX_IMAGE_BYTES, Image, read_image
from beamtrack_collector.firmware.patch import Patch, apply_patch, describe, patch_file, patch_of
from tests.collector.firmware.images import image_bytes, other_patch, small_ucode, stock_path


@pytest.fixture(params=["small", "stock"])
def stock(request, tmp_path, monkeypatch):
    content = stock_path().read_bytes() if request.param == "stock" else image_bytes()
    if request.param == "small":
        monkeypatch.setattr(patch, "STOCK_SHA256", hashlib.sha256(content).hexdigest())
    (tmp_path / "stock.fw").write_bytes(content)
    return tmp_path / "stock.fw"


def test_the_patched_image_differs_only_where_intended(stock, tmp_path):
    old = stock.read_bytes()
    patch_file(stock, tmp_path / "new.fw")
    new = (tmp_path / "new.fw").read_bytes()
    assert stock.read_bytes() == old
    crc, _, length = struct.unpack_from("<3I", new, 16)
    assert (crc, length) == (zlib.crc32(new[:16] + bytes(4) + new[20:]), len(new))

    ucode = old.index(struct.pack("<II", 0x1B6B8, 0x920000)) + 8
    old_end, new_end = ucode + 0x1B6B4, ucode + 0x20000
    changed = {place for place in range(old_end) if old[place] != new[place]}
    words = [16, 24, ucode - 8, ucode + 0xF486, ucode + 0xF4D4]
    assert changed <= {word + byte for word in words for byte in range(4)}
    assert new[new_end:] == old[old_end:]
    code = patch.compiled_patch()[0x1B700]
    assert new[old_end:new_end] == bytes(0x4C) + code.ljust(0x4900, b"\0")
    assert [patch_of(Image.parse(each)) for each in (old, new)] == [Patch.NONE, Patch.OURS]


def test_the_input_is_never_the_output_and_nothing_is_patched_twice(stock, tmp_path):
    (tmp_path / "link.fw").symlink_to(stock)
    for output in (stock, tmp_path / "link.fw"):
        with pytest.raises(BeamtrackError, match="is the stock image itself"):
            patch_file(stock, output, overwrite=True)
    patch_file(stock, tmp_path / "new.fw")
    with pytest.raises(BeamtrackError, match="already exists"):
        patch_file(stock, tmp_path / "new.fw")
    with pytest.raises(BeamtrackError, match="already patched"):
        patch_file(tmp_path / "new.fw", tmp_path / "twice.fw")


@pytest.mark.parametrize("place", [0xF486, 0xF4D4, 0xF4DB, 0x1B700])
def test_the_bytes_at_each_hook_and_the_free_space_are_checked(place):
    ucode = small_ucode().ljust(0x1C000, b"\0")
    ucode[place] ^= 1
    with pytest.raises(BeamtrackError, match="not the one that the patch fits"):
        apply_patch(Image.parse(image_bytes(ucode)))


def test_patches_are_told_apart():
    assert patch_of(Image.parse(other_patch())) is Patch.OTHER
    assert patch_of(Image.parse(other_patch(delay_slot="331adc30"))) is Patch.OTHER
    assert patch_of(Image.parse(other_patch(delay_slot="e078e078"))) is Patch.UNKNOWN
    assert patch_of(Image.parse(image_bytes(b"other code", b"4.1.0.55"))) is Patch.UNKNOWN


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html>", "not a wil6210"),
        (image_bytes()[:20], "cut off"),
        (image_bytes()[:-1], "cut off"),
        (image_bytes()[:64] + b"\xff" + image_bytes()[65:], "damaged"),
        (bytes(MAX_IMAGE_BYTES + 1), "over 8 MB"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named(tmp_path, content, cause):
    (tmp_path / "bad.fw").write_bytes(content)
    with pytest.raises(BeamtrackError, match=rf"bad\.fw: .*{cause}"):
        read_image(tmp_path / "bad.fw")


@given(st.dictionaries(st.integers(0, 115), st.integers(0, 255), min_size=1, max_size=4))
def test_damage_is_refused_or_shown(changes):
    whole = image_bytes(b"code")
    content = bytes(changes.get(place, byte) for place, byte in enumerate(whole))
    with suppress(BeamtrackError):
        text = "".join(describe(Image.parse(content)))
        assert text.isprintable()
        assert ("WRONG" in text) == (content != whole)


def test_the_commands_refuse_an_unknown_and_a_damaged_image(beamtrack, tmp_path):
    (tmp_path / "a.fw").write_bytes(image_bytes())
    refusal = beamtrack("firmware", "patch", "a.fw", "-o", "b.fw", fails=True, cwd=tmp_path).stderr
    assert "a.fw: is not the stock image" in refusal
    assert not (tmp_path / "b.fw").exists()
    (tmp_path / "a.fw").write_bytes(image_bytes().replace(b"firmware", b"firmwarE"))
    shown = beamtrack("firmware", "inspect", tmp_path / "a.fw", fails=True).stdout
    assert all(part in shown for part in ("5.2.0.18", "WRONG", "not patched", "0x920000"))


def test_the_commands_patch_the_stock_image(beamtrack, tmp_path):
    beamtrack("firmware", "patch", stock_path(), "-o", tmp_path / "new.fw")
    shown = beamtrack("firmware", "inspect", tmp_path / "new.fw").stdout
    assert "(right)" in shown
    assert "patched by beamtrack" in shown
