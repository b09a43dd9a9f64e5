import socket

import av
import cv2
import numpy as np
import pytest

from mmskel_plugin.errors import InputError
from mmskel_plugin.video.decoding import VideoReader
from tests.video.samples import draw_markers, write_video

IMAGE = draw_markers([(30, 20, 0)], (64, 96))


def read_video(path):
    with VideoReader(path) as reader:
        pairs = [(frame.timestamp, reader.convert_to_image(frame)) for frame in reader]
    return [timestamp for timestamp, _ in pairs], np.array([image for _, image in pairs])


def generate_noise(frame_count):
    return list(np.random.default_rng(0).integers(0, 256, (frame_count, 48, 64, 3), np.uint8))


def compute_difference(image, expected):
    assert image.shape == expected.shape
    return np.abs(image.astype(int) - expected).mean()


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_variable_timestamps_start_at_zero(tmp_path, suffix):
    expected = np.array([0, 0.1, 0.2, 0.45, 0.5, 1.5])
    path = write_video(tmp_path / f"a{suffix}", [IMAGE] * 6, timestamps=expected + 2)
    assert read_video(path)[0] == pytest.approx(expected, abs=1e-3)


def test_timestamps_increase_across_clock_reset(tmp_path):
    path = write_video(tmp_path / "a.ts", [IMAGE] * 5)
    path.write_bytes(path.read_bytes() * 2)
    assert read_video(path)[0] == pytest.approx(np.arange(10) / 10)


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_rotation_matches_opencv(tmp_path, degrees):
    path = write_video(
        tmp_path / "a.mp4",
        [IMAGE],
        configure_stream=lambda stream: stream.set_display_rotation(degrees),
    )
    image = read_video(path)[1][0]
    assert compute_difference(image, cv2.VideoCapture(str(path)).read()[1][..., ::-1]) < 1
    assert compute_difference(image, np.rot90(IMAGE, degrees // 90)) < 2


def test_mirrored_video_stays_upright(tmp_path):
    path = write_video(
        tmp_path / "a.mp4",
        [IMAGE],
        configure_stream=lambda stream: stream.set_display_rotation(0, hflip=True),
    )
    assert compute_difference(read_video(path)[1][0], IMAGE[:, ::-1]) < 2


def test_non_square_pixels_are_rescaled(tmp_path):
    def set_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = 2

    path = write_video(tmp_path / "a.mp4", [IMAGE], configure_stream=set_aspect_ratio)
    assert compute_difference(read_video(path)[1][0], IMAGE.repeat(2, 1)) < 3


@pytest.mark.parametrize(
    "suffix, codec",
    [(".mp4", "libx264"), (".mov", "libx264"), (".mkv", "libx264"), (".avi", "mpeg4")],
)
def test_truncated_file_is_refused(tmp_path, suffix, codec):
    path = write_video(tmp_path / f"a{suffix}", generate_noise(40), codec=codec)
    assert len(read_video(path)[0]) == 40
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=f"a{suffix}: it is truncated"):
        read_video(path)


def test_longer_audio_is_not_truncation(tmp_path):
    def add_audio(stream):
        audio = stream.container.add_stream("pcm_s16le", 8000, layout="mono")
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 24000), np.int16), "s16", "mono")
        samples.sample_rate, samples.pts = 8000, 0
        stream.container.mux(audio.encode(samples))

    path = write_video(tmp_path / "a.mkv", [IMAGE] * 5, configure_stream=add_audio)
    assert len(read_video(path)[0]) == 5


@pytest.mark.parametrize("content", [b"", b"name,label\n" * 100])
def test_non_video_is_refused(tmp_path, content):
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(InputError, match="a.mp4: .*not a video"):
        read_video(tmp_path / "a.mp4")


def test_playlist_is_refused_without_connection(tmp_path):
    write_video(tmp_path / "other.mp4", [IMAGE])
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlists = [
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n",
            "ffconcat version 1.0\nfile other.mp4\n",
        ]
        for playlist in playlists:
            (tmp_path / "a.mp4").write_text(playlist)
            with pytest.raises(InputError, match="not a video"):
                read_video(tmp_path / "a.mp4")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
