"""Cohorts of images, beside bare decoders, PyTorch's `DataLoader` and NumPy, on all cores.

Run `python -m benchmarks.images`. The second input of each kind differs in sizes and in shape.
"""

import functools
import io
import itertools
import pathlib
import sys
import tempfile
from concurrent import futures

import cv2
import imagecodecs
import numpy as np
import simplejpeg
from PIL import Image

import tff_clientdata as cd
from benchmarks.compare import Report, medians
from tff_clientdata import augment
from tff_clientdata.base import threads

CORES = threads.count()
ROUNDS = 4  # In each timing, so that starting a loop and its threads is counted too.


def _opencv(file):
    return cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR_RGB)


DECODERS = {
    "JPEG": {"simplejpeg": simplejpeg.decode_jpeg, "imagecodecs": imagecodecs.jpeg8_decode},
    "PNG": {"libspng": imagecodecs.spng_decode, "libpng": imagecodecs.png_decode},
}


def photo(rng, height, width):
    """Smooth colours with some grain, which compress about as a photograph does."""
    coarse = rng.integers(256, size=(height // 8, width // 8, 3), dtype=np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize((width, height)))
    return (smooth + rng.integers(-8, 8, smooth.shape, np.int16)).clip(0, 255).astype(np.uint8)


def federation(kind, shapes, sizes):
    """Returns clients of distinct images, and each client's files."""
    rng, files = np.random.default_rng(0), {}
    photos = [photo(rng, *shape) for shape in itertools.islice(itertools.cycle(shapes), 30)]
    with tempfile.TemporaryDirectory() as folder:
        for client, size in enumerate(sizes):
            own = pathlib.Path(folder, f"{client:03}")
            own.mkdir()
            for number in range(size):
                pixels = np.roll(photos[rng.integers(30)], rng.integers(999, size=2), (0, 1))
                Image.fromarray(pixels).save(file := io.BytesIO(), kind)
                (own / f"{number:04}.{kind.lower()}").write_bytes(file.getvalue())
                files.setdefault(own.name, []).append(file.getvalue())
        return cd.from_image_folder(folder), files


def our_rounds(data, sampler, batch_size, **options):
    """Returns how many images some rounds had."""
    loop = cd.cohorts(data, sampler, ROUNDS, batch_size, **options)
    return sum(len(batch["image"]) for cohort in loop for _, own in cohort for batch in own)


def bare_rounds(decode, pool, files):
    def decode_share(share):
        return sum(decode(file) is not None for file in files[share::CORES])

    return sum(pool.map(decode_share, range(CORES)))


def decoding(report, work, kind, data, files, cohort_size):
    sampler = cd.sampling.Uniform(data, cohort_size)
    used = [file for n in range(ROUNDS) for client in sampler(n) for file in files[client]]
    decoders = {**DECODERS[kind], "OpenCV": _opencv}
    client, batches = next(iter(next(cd.cohorts(data, sampler, 1, None, shuffle=False))))
    for decode in decoders.values():
        assert all(map(np.array_equal, batches[0]["image"], map(decode, files[client])))
    ours = functools.partial(our_rounds, data, sampler, 16)
    assert ours() == len(used)
    with futures.ThreadPoolExecutor(CORES) as pool:
        bare = [functools.partial(bare_rounds, own, pool, used) for own in decoders.values()]
        own_time, *times = medians(ours, *bare)
    best, name = min(zip(times, decoders, strict=True))
    report.row(f"{work} ({len(used):,})", f"{name}, a thread a core", best, own_time, 0.75)


class PillowCrops:
    """A map-style dataset that does what torchvision's `RandomResizedCrop(224)` does."""

    def __init__(self, files):
        self.files, self.rng = files, np.random.default_rng()

    def __getitem__(self, index):
        image = Image.open(io.BytesIO(self.files[index])).convert("RGB")
        width = height = min(image.size)
        for share, power in self.rng.random((10, 2)).tolist():
            area, ratio = (
                image.width * image.height * (0.08 + 0.92 * share),
                0.75 * (16 / 9) ** power,
            )
            sides = round((area * ratio) ** 0.5), round((area / ratio) ** 0.5)
            if sides[0] <= image.width and sides[1] <= image.height:
                width, height = sides
                break
        left, top = self.rng.integers([image.width - width + 1, image.height - height + 1]).tolist()
        box = image.crop((left, top, left + width, top + height))
        return np.array(box.resize((224, 224), Image.Resampling.BILINEAR))


def resized_crops(report, work, data, files, cohort_size):
    from torch.utils.data import DataLoader

    sampler, used, batches = cd.sampling.Uniform(data, cohort_size), [], []
    for client in (client for n in range(ROUNDS) for client in sampler(n)):
        own = range(len(used), len(used := used + files[client]))
        batches += [own[start : start + 16] for start in range(0, len(own), 16)]
    # One loader for all clients, whose workers stay alive, is PyTorch's best case.
    loader = DataLoader(
        PillowCrops(used), batch_sampler=batches, num_workers=CORES, persistent_workers=True
    )
    crop = augment.RandomResizedCrop("image", 224)
    ours = functools.partial(our_rounds, data, sampler, 16, transform=crop)
    first = next(iter(next(cd.cohorts(data, sampler, 1, 16, transform=crop))))[1][0]["image"]
    assert ours() == len(used) and first.shape == next(iter(loader)).shape
    times = medians(lambda: sum(map(len, loader)), ours)
    report.row(f"{work} ({len(used):,})", "DataLoader and Pillow, a worker a core", *times, 2)


def numpy_crop_and_flip(batch, rng, size, padding):
    """The faster of the usual ways: slices, image by image, and not one fancy index."""
    padded = np.pad(batch["image"], [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    corners = rng.integers(padded.shape[1] - size + 1, size=(len(padded), 2)).tolist()
    flips = (rng.random(len(padded)) < 0.5).tolist()
    out = np.empty((len(padded), size, size, 3), padded.dtype)
    for image, made, (top, left), flip in zip(padded, out, corners, flips, strict=True):
        made[...] = image[top : top + size, left : left + size][:, :: -1 if flip else 1]
    return {**batch, "image": out}


def crop_and_flip(report, work, sizes, cohort_size, batch_size, size, padding):
    rng, owners = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    images = rng.integers(256, size=(len(owners), 32, 32, 3), dtype=np.uint8)
    data = cd.from_table({"image": images, "label": owners % 10, "user": owners}, "user")
    rounds = functools.partial(our_rounds, data, cd.sampling.Uniform(data, cohort_size), batch_size)
    by_hand = functools.partial(numpy_crop_and_flip, size=size, padding=padding)
    steps = augment.Compose(
        [augment.RandomCrop("image", size, padding), augment.RandomFlip("image")]
    )
    pair = by_hand, steps
    means = [
        next(cd.cohorts(data, lambda _: data.client_ids[:20], 1, None, transform=own))
        for own in pair
    ]
    theirs, ours = (features["image"][mask] for features, mask in map(cd.Cohort.stacked, means))
    assert theirs.shape == ours.shape and abs(theirs.mean() - ours.mean()) < 2
    times = medians(*(functools.partial(rounds, transform=own) for own in pair))
    report.row(f"{work} ({rounds():,})", "A NumPy transform on each batch", *times, 5)


def main():
    report = Report(f"Images, on {CORES} cores: {ROUNDS} rounds (images in all)")
    uneven = np.random.default_rng(0).lognormal(3, 1, 1000).astype(int) + 1
    square = federation("JPEG", [(256, 256)], [32] * 16)
    mixed = federation("JPEG", [(375, 500), (333, 500), (400, 300)], uneven[:12])
    decoding(report, "256x256 JPEGs", "JPEG", *square, 8)
    decoding(report, "JPEGs of several sizes, uneven clients", "JPEG", *mixed, 4)
    decoding(report, "32x32 PNGs", "PNG", *federation("PNG", [(32, 32)], [50] * 60), 50)
    decoding(
        report, "64x48 PNGs, uneven clients", "PNG", *federation("PNG", [(64, 48)], uneven[:40]), 10
    )
    crop_and_flip(report, "CIFAR crop with padding, and flip", [50] * 400, 50, 10, 32, 4)
    crop_and_flip(report, "CIFAR crop to 24, and flip, uneven clients", uneven, 100, 20, 24, 0)
    resized_crops(report, "256x256 JPEGs, resized crop to 224", *square, 8)
    resized_crops(report, "JPEGs of several sizes, resized crop to 224", *mixed, 4)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
