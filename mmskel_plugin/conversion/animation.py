"""Drawing a clip as an animation, to reveal a wrong joint order."""

from pathlib import Path

import numpy as np
from matplotlib.animation import FuncAnimation, PillowWriter
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mmskel_plugin.errors import InputError
from mmskel_plugin.files import write_atomically
from mmskel_plugin.skeleton.clip import Clip, find_valid_joints
from mmskel_plugin.skeleton.layout import Layout

MAX_ANIMATION_FRAMES = 100  # a longer clip is subsampled
LEFT_COLOR, RIGHT_COLOR, CENTER_COLOR = "tab:blue", "tab:orange", "dimgray"


def draw_clip(clip: Clip, layout: Layout, path: Path, fps: float | None = None) -> None:
    """Write a GIF: the clip (left) and its most complete pose with joint names (right)."""
    if path.suffix.lower() != ".gif":
        raise InputError(f"{path}: the animation is a GIF, so its name must end in .gif")
    is_valid = find_valid_joints(clip.keypoints, layout.dims)
    if not is_valid.any():
        raise InputError(f"{clip.name}: no valid pose in {is_valid.shape[1]} frames")
    points = project_upright(
        np.where(is_valid[..., None], clip.keypoints[..., : layout.dims], np.nan), layout
    )
    figure = Figure(figsize=(9, 5), dpi=80)
    clip_axes, pose_axes = figure.subplots(1, 2)
    pose = points[np.unravel_index(is_valid.sum(2).argmax(), is_valid.shape[:2])]
    _add_bones(pose_axes, pose[None], layout).set_segments(list(pose[np.array(layout.bones)]))
    for name, point in zip(layout.joints, pose, strict=True):
        if np.isfinite(point).all():
            pose_axes.annotate(name, tuple(point), fontsize=7, parse_math=False)
    pose_axes.set_title(f"{layout.name}: left is blue, right is orange", parse_math=False)
    lines = _add_bones(clip_axes, points, layout)
    title = clip_axes.set_title("", parse_math=False)

    def draw_frame(frame: int) -> tuple[LineCollection]:
        lines.set_segments(list(points[:, frame][:, np.array(layout.bones)].reshape(-1, 2, 2)))
        title.set_text(f"{clip.name}\n{clip.label}, frame {frame + 1}")
        return (lines,)

    step = -(-points.shape[1] // MAX_ANIMATION_FRAMES)
    animation = FuncAnimation(figure, draw_frame, range(0, points.shape[1], step))
    with write_atomically(path) as staged_path:
        animation.save(staged_path, PillowWriter(fps=max(round((fps or 15) / step), 5)))


def project_upright(points: np.ndarray, layout: Layout) -> np.ndarray:
    """Project (..., joints, dims) to (..., joints, 2) with the head up, inferring the up axis."""
    poses = points.reshape(-1, *points.shape[-2:])
    poses = poses[np.isfinite(poses).any((1, 2))]
    offsets = poses - np.nanmean(poses, 1, keepdims=True)
    head_indices = [
        index for index, name in enumerate(layout.joints) if name.lower() in ("head", "nose")
    ]
    to_head = np.nansum(offsets[:, head_indices], (0, 1))
    if not to_head.any():  # images have y down, and depth cameras y up
        to_head[1] = -1 if layout.dims == 2 else 1
    # MediaPipe's z is noisy and large, so z is up only where y clearly is not.
    vertical_axis = 2 if layout.dims == 3 and abs(to_head[2]) > 2.5 * abs(to_head[1]) else 1
    return points[..., [0, vertical_axis]] * (1, np.sign(to_head[vertical_axis]) or 1)


def _add_bones(axes: Axes, points: np.ndarray, layout: Layout) -> LineCollection:
    joint_colors = {
        joint: color
        for pair in layout.mirror
        for joint, color in zip(pair, (LEFT_COLOR, RIGHT_COLOR), strict=True)
    }
    colors = [joint_colors.get(b, joint_colors.get(a, CENTER_COLOR)) for a, b in layout.bones]
    lines = LineCollection([], colors=colors, linewidths=2)
    axes.add_collection(lines, autolim=False)
    axes.update_datalim(points.reshape(-1, 2))
    axes.margins(0.1)
    axes.set_aspect("equal", "datalim")
    axes.autoscale_view()
    axes.set_axis_off()
    return lines
