"""Writing a copy of a video with skeletons, labels and a timeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

import av
import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmskel_plugin.files import write_atomically
from mmskel_plugin.progress import track_progress
from mmskel_plugin.skeleton.clip import find_valid_joints
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.video.decoding import VideoReader

Color = tuple[int, int, int]
MAX_SIDE = 1920  # pixels; a larger video is scaled down
MIN_SIDE = 480  # a smaller video is scaled up, so that text is legible
MAX_TIMELINE_ROWS = 6
MAX_LABEL_LENGTH = 60
MIN_JOINT_SCORE = 0.2
TIME_BASE = Fraction(1, 90_000)
WHITE, BACKGROUND, IDLE_COLOR = (255, 255, 255), (24, 24, 24), (70, 70, 70)
_FONT_PATH = Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf"
_PALETTE = matplotlib.colormaps["tab10"](np.arange(10), bytes=True)[:, :3].tolist()


@dataclass(frozen=True)
class LabelSpan:
    start: int  # frame index
    end: int  # one past the last frame
    label: str
    score: float
    track_id: int | None = None  # None for the whole scene


class Overlay:
    """Draws cleaned `detections`, which are in pixels, on frames of their `image_shape`."""

    def __init__(self, detections: Detections, spans: Sequence[LabelSpan]) -> None:
        assert detections.layout and detections.image_shape and detections.ids is not None
        self._detections, self._layout, self._ids = detections, detections.layout, detections.ids
        self._spans = spans
        self._span_bounds = np.array([(span.start, span.end) for span in spans]).reshape(-1, 2)
        height, width = detections.image_shape
        self._scale = min(max(height, width, MIN_SIDE), MAX_SIDE) / max(height, width)
        # H.264 in 4:2:0 requires even sides.
        self._size = [2 * max(round(side * self._scale / 2), 1) for side in (width, height)]
        self._font_size = 2 * (max(self._size) // 70)
        labels = sorted({span.label for span in spans})
        self._colors = {
            label: tuple(_PALETTE[index % len(_PALETTE)]) for index, label in enumerate(labels)
        }
        self._timeline = self._draw_timeline()
        self.output_shape = self._size[1] + len(self._timeline), self._size[0]

    def draw_frame(self, image: np.ndarray, frame_index: int) -> np.ndarray:
        image = cv2.resize(image, self._size)
        starts, ends = self._span_bounds.T
        active_indices = np.flatnonzero((starts <= frame_index) & (frame_index < ends)).tolist()
        span_by_id = {self._spans[index].track_id: self._spans[index] for index in active_indices}
        for row in range(*np.searchsorted(self._detections.frames, [frame_index, frame_index + 1])):
            span = span_by_id.get(self._ids[row]) or span_by_id.get(None)
            points = self._draw_skeleton(
                image, self._detections.poses[row], self._colors[span.label] if span else WHITE
            )
            if span and span.track_id is not None and len(points):
                left, top = points.min(0)
                self._draw_label(image, span, left, top - 2 * self._font_size)
        if None in span_by_id:
            self._draw_label(image, span_by_id[None], self._font_size, self._font_size)
        timeline = self._timeline.copy()
        cursor = self._get_column(frame_index)
        timeline[:, cursor : cursor + 2] = WHITE
        return np.concatenate([image, timeline])

    def _draw_skeleton(self, image: np.ndarray, pose: np.ndarray, color: Color) -> np.ndarray:
        """Return the points that were drawn."""
        is_visible = find_valid_joints(pose, self._layout.dims)
        is_visible &= (pose[:, self._layout.dims :] >= MIN_JOINT_SCORE).all(1)
        points = (pose[:, :2] * self._scale).clip(-8 * MAX_SIDE, 8 * MAX_SIDE).astype(np.int32)
        bones = np.array(self._layout.bones)
        lines = list(points[bones[is_visible[bones].all(1)]])
        thickness = self._font_size // 6
        cv2.polylines(image, lines, False, BACKGROUND, thickness + 2, cv2.LINE_AA)
        cv2.polylines(image, lines, False, color, thickness, cv2.LINE_AA)
        return points[is_visible]

    def _draw_label(self, image: np.ndarray, span: LabelSpan, left: int, top: int) -> None:
        text = f"{span.label[:MAX_LABEL_LENGTH]} {span.score:.0%}"
        tile = _render_text(text, self._font_size, self._colors[span.label])
        tile = tile[: image.shape[0], : image.shape[1]]
        top, left = np.clip((top, left), 0, np.subtract(image.shape, tile.shape)[:2])
        image[top : top + tile.shape[0], left : left + tile.shape[1]] = tile

    def _draw_timeline(self) -> np.ndarray:
        """One row per person. If there are more than MAX_TIMELINE_ROWS, they share rows."""
        people = list(dict.fromkeys(span.track_id for span in self._spans)) or [None]
        row_height, width = self._font_size + 6, self._size[0]
        rows = np.full(
            (min(len(people), MAX_TIMELINE_ROWS), row_height, width, 3), IDLE_COLOR, np.uint8
        )
        for span in self._spans:
            left, color = self._get_column(span.start), self._colors[span.label]
            right = max(self._get_column(span.end), left + 1)
            bar = rows[people.index(span.track_id) % len(rows), 2:, left:right]
            bar[:] = color
            tile = _render_text(span.label[:MAX_LABEL_LENGTH], self._font_size * 3 // 4, color)
            if tile.shape[1] <= bar.shape[1]:
                bar[: len(tile), : tile.shape[1]] = tile[: len(bar)]
        rows[:, :2] = BACKGROUND
        return rows.reshape(-1, width, 3)

    def _get_column(self, frame_index: int) -> int:
        return frame_index * self._size[0] // self._detections.frame_count


@lru_cache(256)
def _render_text(text: str, font_size: int, background: Color) -> np.ndarray:
    font, text = ImageFont.truetype(_FONT_PATH, font_size), " ".join(text.split())
    padding = font_size // 3
    size = round(font.getlength(text)) + 2 * padding, font_size + padding + 2
    tile = Image.new("RGB", size, background)
    ImageDraw.Draw(tile).text((padding, size[1] / 2), text, WHITE, font, anchor="lm")
    return np.asarray(tile)


def write_drawn_video(
    source_path: Path,
    output_path: Path,
    detections: Detections,
    spans: Sequence[LabelSpan],
) -> None:
    """Write H.264 in MP4, with the source's frame times and without its audio or metadata."""
    assert detections.fps
    overlay, frame_count = Overlay(detections, spans), detections.frame_count
    with (
        VideoReader(source_path) as reader,
        write_atomically(output_path) as staged_path,
        av.open(staged_path, "w", "mp4", container_options={"movflags": "+faststart"}) as container,
    ):
        rate = Fraction(reader.nominal_fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, {"preset": "veryfast"}, time_base=TIME_BASE)
        stream.cctx.height, stream.cctx.width = overlay.output_shape
        stream.cctx.pix_fmt = "yuv420p"
        for frame in track_progress(reader, "Drawing", frame_count):
            frame_index = min(round(frame.timestamp * detections.fps), frame_count - 1)
            image = overlay.draw_frame(reader.convert_to_image(frame), frame_index)
            picture = av.VideoFrame.from_ndarray(image, "rgb24")
            picture.pts, picture.time_base = round(frame.timestamp / TIME_BASE), TIME_BASE
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
