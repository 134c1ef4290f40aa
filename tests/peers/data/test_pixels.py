"""Decoding and preprocessing, against Pillow and transformers' image processors."""

import struct
import subprocess
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from transformers.models.llava.image_processing_pil_llava import LlavaImageProcessorPil

import vision
from vision import SIDE

LEVEL = 1 / 255 / 0.26  # One step of a byte, once normalised.


@pytest.fixture
def decode(program, tmp_path):
    def run(file, processor=None, frames=1):
        (processor or vision.make_processor()).save_pretrained(tmp_path)
        tool = program.parents[1] / "tests/dump_pixels"
        done = subprocess.run([tool, tmp_path, str(SIDE), str(frames), file], capture_output=True)
        if done.returncode:
            return done.stderr.decode()
        return torch.frombuffer(bytearray(done.stdout), dtype=torch.float32).view(-1, SIDE, SIDE, 3).permute(0, 3, 1, 2)

    return run


def levels_apart(got, pictures, processor=None):
    return (got - vision.pixel_values(pictures, processor)).abs().max().item() / LEVEL


@pytest.mark.parametrize(
    ("size", "mode", "processor"),
    [
        ((131, 77), "RGB", vision.make_processor()),
        ((9, 31), "RGBA", vision.make_processor()),
        ((50, 61), "P", vision.make_processor(resample=2, size={"height": 40, "width": 27})),
        ((60, 60), "L", vision.make_processor(do_normalize=False, do_resize=False)),
        ((81, 30), "RGB", LlavaImageProcessorPil(size={"shortest_edge": SIDE}, crop_size=SIDE, do_pad=True)),
    ],
)
def test_png_gives_the_very_pixels(decode, tmp_path, size, mode, processor, record_property):
    vision.photograph(*size).convert(mode).save(file := tmp_path / "a%d.png")
    record_property("levels", levels := levels_apart(decode(file, processor), Image.open(file), processor))
    assert levels < 0.01


@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 2}, {"progressive": True}])
def test_jpeg_differs_only_as_decoders_do(decode, tmp_path, options, record_property):
    vision.photograph(203, 150).save(file := tmp_path / "a.jpg", **options)
    record_property("levels", levels := levels_apart(decode(file), Image.open(file)))
    assert levels <= 3


@pytest.mark.parametrize("orientation", [2, 3, 5, 6, 8])
def test_a_photograph_is_turned_upright(decode, tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    vision.photograph(96, 64).save(file := tmp_path / "a.jpg", exif=exif, subsampling=0)
    assert levels_apart(decode(file), ImageOps.exif_transpose(Image.open(file))) <= 3


@pytest.mark.parametrize(
    ("name", "count", "options", "levels"),
    [
        ("a.mkv", 11, "-c:v ffv1 -pix_fmt bgr0", 0.01),
        ("short.mkv", 2, "-c:v ffv1 -pix_fmt bgr0", 0.01),
        ("a.mp4", 41, "-c:v mpeg4 -q:v 1 -g 6 -bf 2", 16),
        ("a.avi", 41, "-c:v mpeg4 -q:v 1 -g 6 -bf 2", 16),
        ("h264.mp4", 30, "-c:v libopenh264 -b:v 5M -g 7", 16),
    ],
)
def test_frames_are_evenly_spaced(decode, tmp_path, name, count, options, levels):
    frames = [vision.photograph(128, 96, seed) for seed in range(count)]
    got = decode(vision.save_video(tmp_path / name, frames, options), frames=vision.FRAMES)
    # Any two of the frames are over 100 levels apart.
    assert levels_apart(got, vision.evenly_spaced(frames)) < levels


def test_bad_files_are_named(decode, tmp_path):
    for name in ("a.png", "a.jpg"):
        vision.photograph(200, 150).save(file := tmp_path / name)
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        assert f"{file} is damaged or cut short" in decode(file)
    video = vision.save_video(tmp_path / "a.mp4", [vision.photograph(64, 64, i) for i in range(9)], "-c:v mpeg4")
    assert "is not a JPEG" in decode(video)
    video.write_bytes(video.read_bytes()[:-900])
    assert "cut short" in decode(video, frames=2)
    video = vision.save_video(tmp_path / "a.mkv", [vision.photograph(64, 64, i) for i in range(20)])
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert "cut short" in decode(video, frames=2)
    (tmp_path / "empty.png").touch()
    assert "empty.png" in decode(tmp_path / "empty.png")
    assert "is not a file" in decode(tmp_path)


def test_a_list_of_other_files_is_not_followed(decode, tmp_path):
    vision.save_video(tmp_path / "a.mkv", [vision.photograph(32, 32)] * 2)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mkv\n")
    assert "no video of a kind that keel reads" in decode(tmp_path / "list.mp4", frames=2)


def test_an_absurd_size_is_refused_from_the_header(decode, tmp_path):
    Image.fromarray(np.zeros((8, 8, 3), np.uint8)).save(file := tmp_path / "a.png")
    data = file.read_bytes()
    header = data[12:16] + struct.pack(">II", 60000, 50000) + data[24:29]
    file.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    assert "has 60000 x 50000 pixels, more than data.max_pixels" in decode(file)
