"""Every decoder gives Pillow's pixels."""

import io
import sys

import numpy as np
import pytest

import tff_clientdata as cd
from tests.ingest.sources import encoded, noise
from tests.rounds.made import run_python, stored
from tff_clientdata.store import Feature
from tff_clientdata.store.values import objects

Image = pytest.importorskip("PIL.Image")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def client_of(files, shape):
    element = {"x": Feature("uint8", shape, "image")}
    return stored(element, {"x": objects(files)}, {"a": len(files)})


def usual_files(height, width, channels):
    image = noise(height, width, channels)
    options = [{"subsampling": s, "progressive": p} for s in range(3) for p in (False, True)]
    return [encoded(image), *(encoded(image, "JPEG", **own) for own in options if channels < 4)]


def rare_files(height, width):
    cv2, image = pytest.importorskip("cv2"), noise(height, width)
    factors = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440
    options = [[cv2.IMWRITE_JPEG_SAMPLING_FACTOR, own] for own in factors]
    jpeg = encoded(image, "JPEG")
    return [
        *(cv2.imencode(".jpg", np.asarray(image), own)[1].tobytes() for own in options),
        encoded(image, "JPEG", keep_rgb=True, subsampling=0),
        encoded(image.convert("CMYK"), "JPEG"),
        jpeg[:-2] + bytes(40) + jpeg[-2:],  # Stray bytes, of which libjpeg warns.
        encoded(image, transparency=image.getpixel((0, 0))),
        encoded(image.convert("L"), transparency=image.convert("L").getpixel((0, 0))),
        *(encoded(image.convert(mode)) for mode in ("1", "LA", "P")),
    ]


def assert_pillows_pixels(files, shape):
    for file, found in zip(files, client_of(files, shape).arrays("a")["x"], strict=True):
        wanted = Image.open(io.BytesIO(file)).convert(MODES[shape[2]])
        np.testing.assert_array_equal(found, np.atleast_3d(wanted))


@pytest.mark.parametrize("channels", MODES)
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (5, 4), (17, 33), (64, 48)])
def test_every_kind_of_file_as_any_channels(size, channels):
    files = [file for own in MODES for file in usual_files(*size, own)] + rare_files(*size)
    assert_pillows_pixels(files * 2, (*size, channels))
    assert_pillows_pixels([*files, encoded(noise(7, 7))], (None, None, channels))


@pytest.mark.parametrize("channels", MODES)
def test_the_usual_files_need_no_pillow(monkeypatch, channels):
    pytest.importorskip("simplejpeg"), pytest.importorskip("imagecodecs")
    data = client_of(usual_files(9, 8, channels), (None, 8, channels))
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert data.arrays("a")["x"][0].shape == (9, 8, channels)


def test_pillow_alone_is_enough():
    program = """if True:
        import sys
        sys.modules.update(simplejpeg=None, imagecodecs=None)
        from tests.store.test_images import assert_pillows_pixels, usual_files
        assert_pillows_pixels(usual_files(9, 8, 3), (None, 8, 3))"""
    run_python(program)


def test_repeats_of_a_file_do_not_share_memory():
    first, second = client_of([encoded(noise())] * 2, (None, None, 3)).arrays("a")["x"]
    assert (first == second).all() and not np.shares_memory(first, second)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("fault", ["cut", "smaller", "turned", "no image"])
def test_a_file_that_cannot_fill_its_place_is_an_error(kind, fault):
    file = {
        "cut": encoded(noise(40, 30), kind)[:-200],
        "smaller": encoded(noise(20, 30), kind),
        "turned": encoded(noise(30, 40), kind),
        "no image": b"",
    }[fault]
    with pytest.raises(cd.StoreError, match="damaged"):
        client_of([file], (40, 30, 3)).arrays("a")
