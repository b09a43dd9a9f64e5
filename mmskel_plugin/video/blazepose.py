"""The two networks of a MediaPipe PoseLandmarker bundle, with their pre- and postprocessing.

Bazarevsky et al., "BlazePose: On-device Real-time Body Pose tracking" (2020). The constants are
those of MediaPipe's pose_detector_graph.cc and pose_landmarks_detector_graph.cc.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from mmskel_plugin.video.network import ImageNetwork, prune_outputs

JOINT_COUNT = 33
LANDMARK_COUNT = 39  # the joints, the 2 points that define the next region, and 4 unused
MIN_SCORE = 0.5  # of a detection, of a pose's presence and of a heatmap peak
MAX_FACE_OVERLAP = 0.5
REGION_MARGIN = 1.25
DETECTOR_SIZE = 224
ANCHORS_BY_STRIDE = {8: 2, 16: 2, 32: 6}
HEATMAP_RADIUS = 3
# The segmentation mask (2) and the world landmarks (4) are not computed.
LANDMARK_OUTPUT_INDICES = (0, 1, 3)


@dataclass(frozen=True)
class Region:
    """A rotated square. Points and vectors are complex numbers x + iy, in pixels."""

    center: complex
    top_edge: complex  # from the crop's top left corner to its top right corner

    @classmethod
    def from_alignment_points(cls, hip_center: complex, top_point: complex) -> Region:
        """`top_point` is above the head, on the circle that circumscribes the body."""
        return cls(hip_center, 2j * REGION_MARGIN * (top_point - hip_center))

    @property
    def size(self) -> float:
        return abs(self.top_edge)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Map points of the unit square to the image."""
        return self.center + (points - (0.5 + 0.5j)) * self.top_edge

    def crop_image(self, image: np.ndarray, size: int, border_mode: int) -> np.ndarray:
        step, origin = self.top_edge / size, self.center - (0.5 + 0.5j) * self.top_edge
        matrix = [[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, np.array(matrix), (size, size), None, flags, border_mode)


class PersonDetector:
    def __init__(self, model_content: bytes, thread_count: int) -> None:
        self._network = ImageNetwork(model_content, (-1, 1), thread_count)
        grids = []
        for stride, anchor_count in ANCHORS_BY_STRIDE.items():
            centers = np.arange(stride / 2, DETECTOR_SIZE, stride)
            grids.append((centers + 1j * centers[:, None]).repeat(anchor_count))
        self._anchors = np.concatenate(grids)
        expected_shapes = [(len(self._anchors), 12), (len(self._anchors), 1)]
        if self._network.output_shapes != expected_shapes:
            raise ValueError(
                f"the detector's outputs are {self._network.output_shapes}, not {expected_shapes}"
            )

    def detect_regions(self, image: np.ndarray) -> list[Region]:
        """Return a region for each person, in descending order of score."""
        height, width = image.shape[:2]
        letterbox = Region(complex(width, height) / 2, max(width, height))
        crop = letterbox.crop_image(image, DETECTOR_SIZE, cv2.BORDER_CONSTANT)
        values, logits = self._network.compute_outputs(crop)
        scores = compute_sigmoid(logits[:, 0])
        indices = np.flatnonzero(scores >= MIN_SCORE)
        indices = indices[np.argsort(-scores[indices], kind="stable")]
        # By anchor: the face's center and size, the hip center, the top point, 2 unused points.
        points = values[:, 0::2] + 1j * values[:, 1::2] + self._anchors[:, None]
        face_centers, face_sizes = points[:, 0], points[:, 1] - self._anchors
        regions = []
        while len(indices):  # non-maximum suppression that averages by score
            is_same = (
                _compute_overlaps(face_centers[indices], face_sizes[indices]) > MAX_FACE_OVERLAP
            )
            is_same[0] = True
            group, indices = indices[is_same], indices[~is_same]
            alignment_points = np.average(points[group, 2:4], 0, scores[group]) / DETECTOR_SIZE
            regions.append(
                Region.from_alignment_points(*letterbox.project_points(alignment_points))
            )
        return regions


class LandmarkModel:
    def __init__(self, model_content: bytes, thread_count: int) -> None:
        pruned_content = prune_outputs(model_content, LANDMARK_OUTPUT_INDICES)
        self._network = ImageNetwork(pruned_content, (0, 1), thread_count)
        channel_counts = [shape[-1] for shape in self._network.output_shapes]
        if channel_counts != [5 * LANDMARK_COUNT, 1, LANDMARK_COUNT]:
            raise ValueError(f"the landmark model's outputs are {self._network.output_shapes}")

    def estimate_pose(self, image: np.ndarray, region: Region) -> tuple[np.ndarray, Region] | None:
        """Return (33, 4) of x, y, z in pixels and visibility, and the next frame's region.

        Return None if `region` has no person.
        """
        size = self._network.input_size
        crop = region.crop_image(image, size, cv2.BORDER_REPLICATE)
        values, presence, heatmaps = self._network.compute_outputs(crop)
        if not (presence[0] > MIN_SCORE and np.isfinite(values).all()):
            return None
        x, y, z, visibility, _ = values.reshape(LANDMARK_COUNT, 5).T
        points = region.project_points(_refine_points(np.stack([x, y]) / size, heatmaps))
        pose = [points.real, points.imag, z * region.size / size, compute_sigmoid(visibility)]
        next_region = Region.from_alignment_points(*points[JOINT_COUNT : JOINT_COUNT + 2])
        return np.stack(pose, 1)[:JOINT_COUNT], next_region


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits.clip(-80, 80)))


def _compute_overlaps(centers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return each box's intersection over union with the first box."""
    centers, sizes = (np.stack([values.real, values.imag], 1) for values in (centers, sizes))
    minimum, maximum = centers - sizes / 2, centers + sizes / 2
    extents = np.minimum(maximum, maximum[0]) - np.maximum(minimum, minimum[0])
    intersections, areas = extents.clip(0).prod(1), sizes.prod(1)
    return intersections / (areas + areas[0] - intersections).clip(1e-9)


def _refine_points(coordinates: np.ndarray, heatmaps: np.ndarray) -> np.ndarray:
    """Move each of (2, landmarks) in [0, 1] to the centroid of a nearby heatmap peak, if any."""
    size = len(heatmaps)
    offsets = np.arange(-HEATMAP_RADIUS, HEATMAP_RADIUS + 1)
    cells = (coordinates * size).astype(int)[..., None] + offsets
    is_inside = (cells >= 0) & (cells < size)
    columns, rows = cells.clip(0, size - 1)
    columns, rows = columns[:, None, :], rows[:, :, None]
    weights = compute_sigmoid(heatmaps[rows, columns, np.arange(len(rows))[:, None, None]])
    weights *= is_inside[0][:, None, :] & is_inside[1][:, :, None]
    centroids = (weights * (columns + 1j * rows)).sum((1, 2)) / weights.sum((1, 2)).clip(1e-9)
    has_peak = (weights.max((1, 2)) >= MIN_SCORE) & is_inside[..., HEATMAP_RADIUS].all(0)
    return np.where(has_peak, centroids / size, coordinates[0] + 1j * coordinates[1])
