from dataclasses import replace

import av
import numpy as np
import pytest

from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layouts import build_layout
from mmskel_plugin.video.drawing import IDLE_COLOR, LabelSpan, Overlay, write_drawn_video
from tests.video.samples import build_standing_pose, write_video

LAYOUT = build_layout("mediapipe")
BLUE = (31, 119, 180)  # the first label's color


def build_detections(centers, frame_count, image_shape):
    keypoints = np.ones((len(centers), frame_count, 33, 4), np.float32)
    keypoints[..., :2] = 100 * build_standing_pose() + np.array(centers)[:, None, None]
    detections = Detections.from_array(
        "", keypoints, layout=LAYOUT, image_shape=image_shape, fps=10
    )
    return replace(detections, ids=detections.slots)


def test_only_the_labelled_person_and_span_are_colored():
    detections = build_detections([(160, 200), (480, 200)], 10, (360, 640))
    overlay = Overlay(detections, [LabelSpan(5, 8, "caída $1", 0.9, track_id=1)])
    before, during = (overlay.draw_frame(np.zeros((360, 640, 3), np.uint8), i) for i in (4, 5))
    assert before[200, [160, 480]].tolist() == [[255] * 3] * 2  # the bone between the hips
    assert during[200, [160, 480]].tolist() == [[255] * 3, list(BLUE)]
    assert not before[:100].any() and not during[:100, :400].any() and during[:100, 400:].any()
    assert during[-1, [310, 330, 505, 520]].tolist() == list(
        map(list, (IDLE_COLOR, BLUE, BLUE, IDLE_COLOR))
    )


def test_output_is_browser_compatible_and_keeps_timestamps(tmp_path):
    timestamps = [0, 0.1, 0.15, 0.4]
    source = write_video(
        tmp_path / "a.mp4",
        [np.zeros((46, 70, 3), np.uint8)] * 4,
        timestamps=timestamps,
        configure_stream=lambda stream: stream.set_display_rotation(90),
    )
    spans = [LabelSpan(0, 5, "long label " * 30, 1)]
    detections = build_detections([(1e8, -50)], 5, (70, 46))
    write_drawn_video(source, tmp_path / "b.mp4", detections, spans)
    with av.open(tmp_path / "b.mp4") as container:
        context = container.streams.video[0].cctx
        assert (context.name, context.pix_fmt) == ("h264", "yuv420p")
        assert context.height > context.width
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx(timestamps)
    content = (tmp_path / "b.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
