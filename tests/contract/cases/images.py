import collections
import io

import numpy as np
import pytest

import tff_clientdata as cd
from tests.contract.model import Case, plain
from tests.ingest.sources import encoded, noise, write_files


def image_case(folder, size_of):
    pillow = pytest.importorskip("PIL.Image")
    expected, files = collections.defaultdict(list, {"007": []}), {"007/.keep": b""}
    for i, (client, kind) in enumerate(
        [("7", "JPEG"), ("7", "PNG"), ("o'b é", "BMP"), ("z", "JPEG")]
    ):
        file = files[f"{client}/class{i % 2}/{i}.jpg"] = encoded(noise(*size_of(i), seed=i), kind)
        pixels = np.asarray(pillow.open(io.BytesIO(file)).convert("RGB"))
        expected[client].append(plain({"image": pixels, "label": np.int64(i % 2)}))
    return Case(cd.from_image_folder(write_files(folder / "images", files)), dict(expected))


def case_images_of_one_size(folder):
    return image_case(folder, lambda i: (9, 13, 3))


def case_images_of_many_sizes(folder):
    return image_case(folder, lambda i: (5 + i, 20 - i, 3 if i else 1))
