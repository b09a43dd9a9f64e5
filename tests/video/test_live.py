import threading
from itertools import repeat

import cv2
import numpy as np
import pytest

from mmskel_plugin.errors import InputError
from mmskel_plugin.video.live import MAX_BUFFERED_FRAMES, LiveSource
from tests.video.samples import MockCamera


def test_slow_consumer_receives_newest_frames(monkeypatch):
    images = [np.full((2, 2, 3), (index, 0, 0), np.uint8) for index in range(50)]
    camera = MockCamera(images)
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: camera)
    source, indices = LiveSource(0), []
    with pytest.raises(InputError, match="camera 0: it stopped sending frames"):
        for _, image in source:
            assert camera.release_event.wait(30)
            indices.append(image[0, 0, 0])
    assert indices[-MAX_BUFFERED_FRAMES:] == list(range(50 - MAX_BUFFERED_FRAMES, 50))
    assert len(indices) == 50 - source.dropped_frame_count <= MAX_BUFFERED_FRAMES + 1


def test_closing_releases_camera_and_thread(monkeypatch):
    camera = MockCamera(repeat(np.zeros((1, 1, 3), np.uint8)))
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: camera)
    thread_count = threading.active_count()
    frames = iter(LiveSource(0))
    next(frames)
    frames.close()
    assert camera.release_event.is_set() and threading.active_count() == thread_count


def test_unavailable_camera_is_named(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: MockCamera([], is_open=False))
    with pytest.raises(InputError, match="camera 3: it does not exist"):
        list(LiveSource(3))
