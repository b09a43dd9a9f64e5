"""Decoding a video file into upright RGB frames with timestamps."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.sidedata.sidedata import Type
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from mmskel_plugin.errors import InputError, check_limit

MAX_PIXELS = 8192 * 4320
DEFAULT_FPS = 25  # FFmpeg's, for a stream with neither timestamps nor a frame rate
DURATION_TOLERANCE_SECONDS = 0.25
# FFmpeg selects a demuxer by content. Playlist demuxers, which open other files and URLs, are not
# in this list.
_OPEN_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf,flv,ogg,h264,hevc,m4v",
}


@dataclass(frozen=True)
class Frame:
    """A decoded frame. Conversion to RGB is deferred, so that dropping a frame costs little."""

    timestamp: float  # seconds after the first frame; strictly increasing
    picture: av.VideoFrame


class VideoReader:
    """A context manager that iterates over a file's frames. Raises InputError for a broken file."""

    def __init__(self, path: Path, thread_count: int = 1) -> None:
        self.path = path
        self.damaged_frame_count = 0
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        try:
            self._container = av.open(path.resolve(), "r", container_options=_OPEN_OPTIONS)
        except av.FFmpegError as error:
            raise InputError(
                f"{path}: it is truncated, or is not a video ({error.strerror})"
            ) from error
        try:
            self._stream = self._select_stream()
        except InputError:
            self._container.close()
            raise
        self._stream.cctx.thread_count = thread_count
        self.nominal_fps = float(self._stream.guessed_rate or DEFAULT_FPS)
        self.declared_frame_count = self._stream.frames  # 0 if unknown
        self.duration = (self._container.duration or 0) / av.time_base  # 0 if unknown
        self._pixel_aspect_ratio = float(self._stream.sample_aspect_ratio or 1)
        self._reformatter = VideoReformatter()
        self._size: tuple[int, int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        offset = 0.0
        previous_timestamp: float | None = None
        for picture in self._decode_pictures():
            check_limit(self.path, "pixels", picture.width * picture.height, MAX_PIXELS)
            self.damaged_frame_count += picture.is_corrupt
            nominal = 0 if previous_timestamp is None else previous_timestamp + 1 / self.nominal_fps
            timestamp = nominal if picture.time is None else picture.time + offset
            if previous_timestamp is None or timestamp <= previous_timestamp:  # or a clock reset
                offset, timestamp = offset + nominal - timestamp, nominal
            previous_timestamp = timestamp
            yield Frame(timestamp, picture)
        if previous_timestamp is None:
            raise InputError(f"{self.path}: no frame can be decoded")

    def convert_to_image(self, frame: Frame) -> np.ndarray:
        """Return (height, width, 3) RGB as a player shows it, at the first image's size."""
        picture = frame.picture
        if self._size is None:
            self._size = max(round(picture.width * self._pixel_aspect_ratio), 1), picture.height
            check_limit(self.path, "pixels", self._size[0] * self._size[1], MAX_PIXELS)
        image = self._reformatter.reformat(picture, *self._size, "rgb24", threads=1).to_ndarray()
        if (matrix := picture.side_data.get(Type.DISPLAYMATRIX)) is not None:
            image = _apply_display_matrix(image, np.frombuffer(bytes(matrix), np.int32))
        return np.ascontiguousarray(image)

    def _select_stream(self) -> av.VideoStream:
        for stream in self._container.streams.video:
            if not stream.disposition & Disposition.attached_pic:
                if stream.cctx is None:
                    raise InputError(f"{self.path}: FFmpeg has no decoder for its video stream")
                check_limit(self.path, "pixels", stream.cctx.width * stream.cctx.height, MAX_PIXELS)
                file_size = self.path.stat().st_size
                if any(entry.pos + entry.size > file_size for entry in stream.index_entries[-1:]):
                    raise InputError(f"{self.path}: it is truncated at {file_size:,} bytes")
                return stream
        raise InputError(f"{self.path}: it has no video stream")

    def _decode_pictures(self) -> Iterator[av.VideoFrame]:
        end_time = 0.0  # of all streams: the audio may be longer than the video
        try:
            for packet in self._container.demux():
                if (ticks := packet.dts if packet.pts is None else packet.pts) is not None:
                    packet_end = (ticks + (packet.duration or 0)) * float(packet.time_base)
                    end_time = max(end_time, packet_end)
                if packet.stream is self._stream:
                    try:
                        yield from self._stream.decode(packet)
                    except av.InvalidDataError:
                        self.damaged_frame_count += 1
        except av.FFmpegError as error:
            raise InputError(
                f"{self.path}: decoding failed at {end_time:.1f} s ({error.strerror})"
            ) from error
        declared_duration = self._get_declared_duration()
        if end_time < declared_duration - max(DURATION_TOLERANCE_SECONDS, 2 / self.nominal_fps):
            raise InputError(
                f"{self.path}: it is truncated at {end_time:.1f} s of {declared_duration:.1f} s"
            )

    def _get_declared_duration(self) -> float:
        """Return the duration that the header states, or 0."""
        if self._container.format.name == "avi":  # FFmpeg scales its duration to the file size
            return self._stream.frames * float(self._stream.time_base)
        return self.duration if self._container.duration_estimation_method == "stream" else 0


def _apply_display_matrix(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply the quarter turns and mirroring of (x, y) -> (a x + c y, b x + d y)."""
    a, b, _, c, d = matrix[:5].tolist()
    if abs(b) > abs(a):
        image, a, d = image.swapaxes(0, 1), c, b
    return image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
