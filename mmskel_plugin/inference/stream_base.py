"""What the streams of clip models and of frame models share: cleaning, tracking and results."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.inference.inputs import ArrayReader, warn_about_input
from mmskel_plugin.inference.results import Result
from mmskel_plugin.segmentation.events import Event
from mmskel_plugin.segmentation.live import Poses
from mmskel_plugin.segmentation.settings import TIMEOUT_SECONDS
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.plausibility import fit_to_profile
from mmskel_plugin.skeleton.tracking import Tracker


class StreamOutput(list[Result]):
    """The results of one call, with the `events` that it detected."""

    def __init__(self, results: Iterable[Result] = (), events: Iterable[Event] = ()) -> None:
        super().__init__(results)
        self.events = list(events)


class BaseStream(ABC):
    def __init__(
        self,
        card: ModelCard,
        layout: str | Layout | None,
        fps: float,
        every: int | None,
        size: tuple[float, float] | None,
        axes: str | None,
        check: bool,
    ) -> None:
        if every is not None and every < 1:
            raise InputError(f"every must be >= 1, got {every}")
        self.fps, self.every = fps, every or max(1, round(fps / 2))
        self._card, self._reader = card, ArrayReader(card, layout, size, axes)
        self._tracker = Tracker(card.layout.dims, timeout_frames=round(TIMEOUT_SECONDS * fps))
        self._profile = card.profile if check else None
        self._is_verified = self._is_finished = False
        self._warning_kinds: set[str] = set()
        self._frame_index = -1  # of the last frame
        self._rows: dict[int | None, int] = {}  # in the last frame, by track id

    def push(self, frame: np.ndarray, frame_index: int | None = None) -> StreamOutput:
        """Add a frame of (people, joints, channels). Returns results once per `every` frames.

        A source that drops frames gives each frame's `frame_index`, which must not decrease.
        """
        if self._is_finished:
            raise InputError("push was called after finish; start a new stream")
        frame_index = self._frame_index + 1 if frame_index is None else int(frame_index)
        if frame_index < max(self._frame_index, 0):
            raise InputError(
                f"frame_index must be >= {max(self._frame_index, 0)}, got {frame_index}"
            )
        if not self._is_sampled(frame_index):
            self._frame_index = frame_index
            return self._process_poses({})
        poses, notes = self._reader.read_frame(frame)
        self._warn_once(notes)
        ids = self._tracker.update(poses).tolist()
        self._rows = {person: row for row, person in enumerate(ids) if person >= 0}
        self._frame_index = frame_index
        return self._process_poses({p: poses[row] for row, p in enumerate(ids) if p >= 0})

    def finish(self) -> StreamOutput:
        """End the stream. Returns the pending results, and the end of each action in progress."""
        was_finished, self._is_finished = self._is_finished, True
        return StreamOutput() if was_finished else self._flush_pending()

    def _is_sampled(self, frame_index: int) -> bool:
        """Whether the model uses this frame. Others are neither cleaned nor tracked."""
        return True

    @abstractmethod
    def _process_poses(self, poses: Poses) -> StreamOutput: ...

    @abstractmethod
    def _flush_pending(self) -> StreamOutput: ...

    def _build_detections(self, frames: list[Poses], person_ids: Iterable[int]) -> Detections:
        keys = [(i, person) for person in person_ids for i, f in enumerate(frames) if person in f]
        keys.sort()
        frame_indices, ids = np.transpose(keys)
        return Detections(
            np.array([frames[index][person] for index, person in keys]),
            frame_indices,
            len(frames),
            ids,
            ids,
            self._card.layout,
            image_shape=self._reader.image_shape,
        )

    def _fit_to_profile(self, detections: Detections) -> Detections:
        """The first call verifies the source. A later misfit is a pose or an estimator error."""
        if self._profile:
            checks_axes = not (self._is_verified or self._reader.axes)
            detections, warnings = fit_to_profile(
                detections, self._profile, checks_axes, not self._is_verified
            )
            self._warn_once(warnings)
        self._is_verified = True
        return detections

    def _warn_once(self, notes: list[str]) -> None:
        for note in notes:
            if (kind := note.partition(":")[0]) not in self._warning_kinds:
                self._warning_kinds.add(kind)
                warn_about_input([note])
