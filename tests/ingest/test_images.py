import io
import struct
import zlib

import numpy as np
import pytest

import tff_clientdata as cd
from tests.ingest.sources import encoded, noise, write_files

Image = pytest.importorskip("PIL.Image")


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, bits, colour, rows):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def kept_files():
    rgb, grey = noise(37, 53), noise(37, 53, 1)
    plain = encoded(rgb)
    return [
        *(encoded(rgb, "JPEG", subsampling=s, progressive=p) for s in (0, 1, 2) for p in (0, 1)),
        encoded(grey, "JPEG"),
        encoded(grey, "JPEG", progressive=True),
        encoded(rgb, "MPO", save_all=True, append_images=[rgb]),
        *(encoded(rgb.convert(mode)) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        encoded(rgb.quantize(16), bits=4),
        plain[:33] + chunk(b"gAMA", struct.pack(">I", 20000)) + plain[33:],
    ]


def other_files():
    rgb = noise(37, 53)
    progressive = encoded(rgb, "JPEG", progressive=True)
    second_scan = progressive.index(b"\xff\xda", progressive.index(b"\xff\xda") + 2)
    return [
        *(encoded(rgb, kind) for kind in ("BMP", "GIF", "WEBP", "TIFF", "PPM")),
        encoded(rgb.convert("CMYK"), "JPEG"),
        progressive[:second_scan] + b"\xff\xd9",
    ]


def transparent_files():
    rgba = noise(37, 53, 4)
    keyed = encoded(rgba.convert("RGB"), transparency=rgba.getpixel((0, 0))[:3])
    return [encoded(rgba), encoded(rgba.convert("LA")), encoded(rgba.quantize(99)), keyed]


def imported(folder, files, **options):
    write_files(folder, {f"a/{number:02}.png": file for number, file in enumerate(files)})
    return cd.from_image_folder(folder, **options)


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (3, "RGB"), (4, "RGBA")])
def test_numpy_and_tensorflow_give_the_files_pixels(tmp_path, channels, mode):
    files = kept_files() + other_files() + transparent_files()
    data = imported(tmp_path, files, channels=channels)
    wanted = np.stack([np.atleast_3d(Image.open(io.BytesIO(f)).convert(mode)) for f in files])
    np.testing.assert_array_equal(data.arrays("a")["image"], wanted)
    decoded = [example["image"] for example in data.create_tf_dataset_for_client("a")]
    np.testing.assert_array_equal(decoded, wanted)


def test_only_files_that_decoders_disagree_on_are_encoded_again(tmp_path):
    files = kept_files() + other_files()
    images = cd.export.to_arrow(imported(tmp_path, files))["image"].to_pylist()
    same = [image["bytes"] == file for image, file in zip(images, files, strict=True)]
    assert same == [True] * len(kept_files()) + [False] * len(other_files())


@pytest.mark.parametrize(
    ("images", "shape"),
    [
        ([(4, 5, 1), (4, 5, 1)], [4, 5, 1]),
        ([(4, 5, 1), (4, 6, 3)], [4, None, 3]),
        ([(4, 5, 4), (3, 5, 1)], [None, 5, 4]),
    ],
)
def test_the_shape_holds_every_image(tmp_path, images, shape):
    data = imported(tmp_path, [encoded(noise(*image)) for image in images])
    assert data.element_type_structure["image"].shape.as_list() == shape


def test_an_opaque_alpha_channel_adds_none(tmp_path):
    data = imported(tmp_path, [encoded(noise().convert("RGBA"))])
    np.testing.assert_array_equal(data.arrays("a")["image"], [noise()])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_photo_is_turned_upright(tmp_path, kind):
    exif = Image.Exif()
    exif[274] = 6
    data = imported(tmp_path, [encoded(noise(), kind, exif=exif)])
    sideways = np.asarray(Image.open(io.BytesIO(encoded(noise(), kind))))
    np.testing.assert_array_equal(data.arrays("a")["image"], [np.rot90(sideways, -1)])


BAD = {
    "empty": (lambda: b"", "not an image"),
    "text": (lambda: b"<html>Not found</html>", "not an image"),
    "postscript": (lambda: encoded(noise(), "EPS"), "not an image"),
    "cut jpeg": (lambda: encoded(noise(200, 200), "JPEG")[:-900], "cut short"),
    "cut progressive": (lambda: encoded(noise(99, 99), "JPEG", progressive=True)[:-90], "cut"),
    "cut png": (lambda: encoded(noise())[:-12], "cut short"),
    "cut bmp": (lambda: encoded(noise(), "BMP")[:-20], "cut short"),
    "checksum": (lambda: encoded(noise())[:-16] + b"oops" + chunk(b"IEND", b""), "corrupt"),
    "bomb": (lambda: png(50_000, 50_000, 8, 0, b""), "pixels"),
    "grey 16": (lambda: png(1, 1, 16, 0, bytes(3)), "16 bits"),
    "colour 16": (lambda: png(1, 1, 16, 2, bytes(7)), "16 bits"),
    "ppm 16": (lambda: b"P6 1 1 65535\n" + bytes(6), "16 bits"),
    "float tiff": (lambda: encoded(noise().convert("F"), "TIFF"), "32 bits"),
    "animated": (
        lambda: encoded(noise(), "GIF", save_all=True, append_images=[noise(seed=1)]),
        "frames",
    ),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_image_is_named_and_leaves_no_store(tmp_path, name):
    make, cause = BAD[name]
    with pytest.raises(cd.InputError, match=rf"01\.png .*{cause}"):
        imported(tmp_path / "in", [encoded(noise()), make()], path=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def palette_image(indices):
    image = Image.fromarray(indices)
    image.putpalette(np.random.default_rng(0).bytes(768))
    return image


def in_hugging_face(tmp_path, files, way="memory", mode=None):
    datasets = pytest.importorskip("datasets")
    table = datasets.Dataset.from_dict(
        {"user": ["a"] * len(files), "mask": [{"bytes": file, "path": None} for file in files]}
    ).cast_column("mask", datasets.Image(mode=mode))
    if way == "parquet":
        table.to_parquet(tmp_path / "masks.parquet")
    return table, cd.from_table(table if way == "memory" else tmp_path / "masks.parquet", "user")


INDICES = np.arange(24, dtype=np.uint8).reshape(4, 6) % 5
MASKS = {
    "palette": lambda: [
        encoded(palette_image(INDICES)),
        encoded(palette_image(INDICES), bits=4, transparency=0),
        *(encoded(palette_image(INDICES), kind) for kind in ("BMP", "GIF", "TIFF")),
    ],
    "one bit": lambda: [encoded(Image.fromarray(INDICES > 2), kind) for kind in ("PNG", "TIFF")],
    "with grey": lambda: [encoded(Image.fromarray(INDICES)), encoded(palette_image(INDICES))],
}


@pytest.mark.parametrize("way", ["memory", "parquet"])
@pytest.mark.parametrize("kind", MASKS)
def test_masks_in_a_table_give_the_numbers_that_hugging_face_gives(tmp_path, kind, way):
    table, data = in_hugging_face(tmp_path, MASKS[kind](), way)
    wanted = np.stack([np.atleast_3d(row["mask"]) for row in table]).astype(np.uint8)
    assert wanted[0, ..., 0].tolist() == (INDICES > 2 if kind == "one bit" else INDICES).tolist()
    np.testing.assert_array_equal(data.arrays("a")["mask"], wanted)
    decoded = [example["mask"] for example in data.create_tf_dataset_for_client("a")]
    np.testing.assert_array_equal(decoded, wanted)


@pytest.mark.parametrize(("mode", "photos"), [("RGB", 0), ("L", 0), (None, 1)])
def test_a_palette_gives_colours_with_a_mode_or_among_photos(tmp_path, mode, photos):
    mask = palette_image(INDICES)
    files = [encoded(mask), *[encoded(noise(4, 6))] * photos]
    data = in_hugging_face(tmp_path, files, mode=mode)[1]
    wanted = np.atleast_3d(mask.convert(mode or "RGB"))
    np.testing.assert_array_equal(data.arrays("a")["mask"][0], wanted)


def test_exported_palette_pictures_come_back_as_pictures(tmp_path):
    data = imported(tmp_path / "in", [encoded(palette_image(INDICES))])
    cd.export.to_parquet(data, tmp_path / "a.parquet", client_column="user")
    again = cd.from_table(tmp_path / "a.parquet", "user")
    np.testing.assert_array_equal(again.arrays("a")["image"], data.arrays("a")["image"])
