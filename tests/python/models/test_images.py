"""Decoding images, against Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from c_api import Error, made, structs
from image_library import decode, new_image, pixels_of
from pictures import encode, picture
from PIL import Image, ImageOps

WIDTH, HEIGHT = 53, 37
ORIENTATION = 0x112


def sample(mode):
    rgba = Image.fromarray(picture(WIDTH, HEIGHT, 4))
    if mode == "CMYK":
        return Image.frombytes(mode, rgba.size, rgba.tobytes())
    return (rgba if "A" in mode else rgba.convert("RGB")).convert(mode)


def on_white(image):
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))


def pillow(data):
    return on_white(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


def chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(width, height, depth, colour, rows, interlaced=False, before=b"", after=b""):
    """For what Pillow reads but does not write."""
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced))
    data = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + before + data + after + chunk(b"IEND")


def exif(orientation, order="<"):
    tags = Image.Exif()
    tags.endian = order
    tags[0x10F], tags[ORIENTATION] = "maker", orientation
    return tags.tobytes()


@pytest.mark.parametrize(
    "kind, mode, options",
    [
        ("JPEG", "RGB", {}),
        ("JPEG", "RGB", dict(subsampling="4:4:4", quality=95)),
        ("JPEG", "RGB", dict(subsampling="4:2:2", restart_marker_rows=1)),
        ("JPEG", "RGB", dict(progressive=True)),
        ("JPEG", "RGB", dict(keep_rgb=True)),
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        ("JPEG", "CMYK", dict(progressive=True)),
        *[("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        ("PNG", "P", dict(bits=4)),
        ("PNG", "P", dict(transparency=bytes(range(0, 250, 2)))),
        ("PNG", "L", dict(transparency=90)),
        ("PNG", "RGB", dict(transparency=tuple(picture(WIDTH, HEIGHT, 4)[5, 5, :3].tolist()))),
        ("WEBP", "RGB", {}),
        ("WEBP", "RGBA", {}),
        ("WEBP", "RGB", dict(lossless=True)),
        ("WEBP", "RGBA", dict(lossless=True)),
    ],
)
def test_pixels_equal_pillows(kind, mode, options):
    data = encode(sample(mode), kind, **options)
    np.testing.assert_array_equal(decode(data), pillow(data))


@pytest.mark.parametrize("kind", ["PNG", "WEBP"])
def test_an_animation_gives_its_first_frame(kind):
    first = Image.new("RGBA", (WIDTH + 10, HEIGHT + 9))
    first.paste(sample("RGBA"), (6, 4))
    second = Image.new("RGBA", first.size, "red")
    data = encode(first, kind, save_all=True, append_images=[second], lossless=True)
    np.testing.assert_array_equal(decode(data), on_white(first))


@pytest.mark.parametrize("colour, channels", [(0, 1), (4, 2), (2, 3), (6, 4)])
def test_sixteen_bits_give_their_upper_eight(colour, channels):
    upper = picture(WIDTH, HEIGHT, channels)
    wide = (upper.astype(np.uint16) * 256 + picture(WIDTH, HEIGHT, channels, seed=1)).astype(">u2")
    expected = on_white(Image.fromarray(upper.squeeze()))
    np.testing.assert_array_equal(decode(png(WIDTH, HEIGHT, 16, colour, wide)), expected)


def test_an_interlaced_png_with_a_gamma():
    pixels = picture(WIDTH, HEIGHT)
    passes = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2)]
    rows = [row for y, dy, x, dx in [*passes, (1, 2, 0, 1)] for row in pixels[y::dy, x::dx]]
    gamma = chunk(b"gAMA", struct.pack(">I", 100000))
    data = png(WIDTH, HEIGHT, 8, 2, rows, interlaced=True, before=gamma)
    np.testing.assert_array_equal(decode(data), pillow(data))
    np.testing.assert_array_equal(decode(data), pixels)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_every_orientation_is_applied(kind):
    for orientation in range(10):
        data = encode(sample("RGB"), kind, exif=exif(orientation, "<>"[orientation % 2]))
        assert decode(data).shape[0] == (WIDTH if 5 <= orientation <= 8 else HEIGHT)
        np.testing.assert_array_equal(decode(data), pillow(data))


@pytest.mark.parametrize("xmp", [b'<a tiff:Orientation="6"/>', b"<tiff:Orientation>8</a>"])
def test_an_orientation_in_xmp_serves_where_exif_has_none(xmp):
    text = chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp)
    files = [png(WIDTH, HEIGHT, 8, 2, picture(WIDTH, HEIGHT, 3), before=text)]
    for data in files + [encode(sample("RGB"), kind, xmp=xmp) for kind in ("JPEG", "WEBP")]:
        assert decode(data).shape[0] == WIDTH
        np.testing.assert_array_equal(decode(data), pillow(data))
    assert decode(encode(sample("RGB"), "JPEG", xmp=xmp, exif=exif(1))).shape[0] == HEIGHT


def test_an_orientation_after_a_pngs_pixels():
    pixels = picture(WIDTH, HEIGHT, 4)
    data = png(WIDTH, HEIGHT, 8, 6, pixels, after=chunk(b"eXIf", exif(6)[6:]))
    np.testing.assert_array_equal(decode(data), np.rot90(on_white(Image.fromarray(pixels)), -1))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_pixels_from_the_caller(channels):
    pixels = picture(WIDTH + 3, HEIGHT, channels)[:, :WIDTH]
    expected = on_white(Image.fromarray(pixels.squeeze()))
    np.testing.assert_array_equal(pixels_of(new_image(pixels)), expected)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_file_cut_short_is_refused_in_silence(kind, capfd):
    data = encode(sample("RGB"), kind)
    for size in (14, 40, len(data) // 2, len(data) - 20):
        with pytest.raises(Error, match=f"(?i)cannot decode the {kind}"):
            decode(data[:size])
    assert capfd.readouterr() == ("", "")


def test_sizes_past_the_limits_are_refused_undecoded():
    jpeg = encode(sample("RGB"), "JPEG")
    at = jpeg.index(b"\xff\xc0") + 5
    webp = encode(sample("RGB"), "WEBP", lossless=True)
    for data in [
        png(20000, 20000, 8, 2, []),
        png(2**31 - 1, 1, 8, 2, []),
        jpeg[:at] + struct.pack(">HH", 20000, 20000) + jpeg[at + 4 :],
        webp[:21] + struct.pack("<I", 2**28 - 1) + webp[25:],
    ]:
        with pytest.raises(Error, match="the limits are 65535 pixels a side"):
            decode(data)


def test_a_jpeg_of_endless_scans_is_refused():
    data = encode(sample("L"), "JPEG", progressive=True)
    first = data.index(b"\xff\xda")
    scan = data[first : data.index(b"\xff\xc4", first)]
    with pytest.raises(Error, match="more than 100 scans"):
        decode(data[:first] + scan * 101 + data[first:])


@pytest.mark.parametrize(
    "content, message",
    [
        (encode(sample("P"), "GIF"), "this is GIF: convert it"),
        (b"Dear reader", "not a JPEG, PNG or WebP image"),
        (b"<!DOCTYPE html>", "an HTML page"),
        (b"", "is empty"),
        (None, "No such file"),
    ],
    ids=["gif", "text", "html", "empty", "absent"],
)
def test_other_files_are_named_and_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(Error, match=f"a.png: .*{message}"):
        made("image", "load", bytes(tmp_path / "a.png"), None)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_the_caller_limits_the_pixels(tmp_path, kind):
    (tmp_path / "a").write_bytes(encode(Image.fromarray(picture(30, 20)), kind))

    def load(max_pixels):
        return made("image", "load", bytes(tmp_path / "a"), structs.pln_image_options(max_pixels))

    load(600)
    for max_pixels, message in [(599, "is 30x20, and max_pixels is 599"), (-1, "negative")]:
        with pytest.raises(Error, match=message):
            load(max_pixels)
