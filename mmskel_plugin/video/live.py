"""Real-time frame sources: a camera, or a file played at its own speed."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.video.decoding import VideoReader

MAX_BUFFERED_FRAMES = 8  # absorbs one slow step, and bounds the latency and the memory
CAMERA_FPS = 30.0  # only a unit of time: a camera's frames are timestamped on arrival
POLL_INTERVAL_SECONDS = 0.1
SHUTDOWN_TIMEOUT_SECONDS = 2

PendingFrame = tuple[float, Callable[[], np.ndarray]]  # timestamp, and conversion to RGB


class LiveSource:
    """Iterates over (timestamp, RGB image). If the consumer is slow, the oldest frames are dropped.

    `source` is a camera's index or a file's path.
    """

    def __init__(self, source: int | Path) -> None:
        self.source, self.fps = source, CAMERA_FPS
        if isinstance(source, Path):
            with VideoReader(source) as reader:
                self.fps = reader.nominal_fps
        self._is_stop_requested = False
        self.frame_count = self.dropped_frame_count = 0
        self._buffer: deque[PendingFrame] = deque(maxlen=MAX_BUFFERED_FRAMES)
        self._condition, self._stop_event = threading.Condition(), threading.Event()
        self._error: Exception | None = None

    def request_stop(self) -> None:
        """End the iteration before the next frame. It takes no lock, so a signal handler may call
        it."""
        self._is_stop_requested = True

    def __iter__(self) -> Generator[tuple[float, np.ndarray]]:
        thread = threading.Thread(target=self._fill_buffer, daemon=True)
        thread.start()
        try:
            while not self._is_stop_requested:
                with self._condition:
                    if not self._buffer:
                        if self._stop_event.is_set():
                            break
                        self._condition.wait(POLL_INTERVAL_SECONDS)
                        continue
                    timestamp, convert_to_image = self._buffer.popleft()
                yield timestamp, convert_to_image()
        finally:
            self._stop_event.set()
            thread.join(SHUTDOWN_TIMEOUT_SECONDS)
        if self._error and not self._is_stop_requested:
            raise self._error

    def _fill_buffer(self) -> None:
        source = self.source
        frames = _read_camera(source) if isinstance(source, int) else self._play_file(source)
        try:
            with closing(frames):
                self._append_frames(frames)
        except Exception as error:  # raised again in the consumer's thread
            self._error = error
        finally:
            with self._condition:
                self._stop_event.set()
                self._condition.notify()

    def _append_frames(self, frames: Iterator[PendingFrame]) -> None:
        for frame in frames:
            if self._stop_event.is_set():
                return
            with self._condition:
                self.frame_count += 1
                self.dropped_frame_count += len(self._buffer) == MAX_BUFFERED_FRAMES
                self._buffer.append(frame)
                self._condition.notify()

    def _play_file(self, path: Path) -> Generator[PendingFrame]:
        with VideoReader(path) as reader:
            start_time = time.monotonic()
            for frame in reader:
                self._stop_event.wait(start_time + frame.timestamp - time.monotonic())
                yield frame.timestamp, partial(reader.convert_to_image, frame)


def _read_camera(index: int) -> Generator[PendingFrame]:
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    capture = cv2.VideoCapture(index)
    try:
        if not capture.isOpened():
            raise InputError(f"camera {index}: it does not exist, is in use, or access is denied")
        start_time = time.perf_counter()
        while (image := capture.read()[1]) is not None:
            yield time.perf_counter() - start_time, partial(cv2.cvtColor, image, cv2.COLOR_BGR2RGB)
        raise InputError(f"camera {index}: it stopped sending frames")
    finally:
        capture.release()
