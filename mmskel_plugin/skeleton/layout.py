"""A skeleton's joints and bones."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mmskel_plugin.errors import MAX_JOINTS, InputError, check_limit

Pair = tuple[int, int]


@dataclass(frozen=True)
class Layout:
    name: str
    joints: tuple[str, ...]
    bones: tuple[Pair, ...]
    center: int
    mirror: tuple[Pair, ...] = ()  # (left, right)
    dims: int = 3  # coordinates per joint; a channel after them is a score

    @classmethod
    def from_dict(cls, spec: Any, source: object = "layout") -> Layout:
        """Read a layout file's content, or MMAction2's dict of num_node, inward and center."""
        try:
            return cls._parse_spec(spec, source)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InputError(
                f'{source}: a layout needs "joints" (names), "bones" (pairs of joints) and '
                f'"center" (a joint); {type(error).__name__}: {error}'
            ) from error

    @classmethod
    def _parse_spec(cls, spec: dict[str, Any], source: object) -> Layout:
        joint_count = len(spec["joints"]) if "joints" in spec else int(spec["num_node"])
        check_limit(source, "joints", joint_count, MAX_JOINTS)
        joints = tuple(str(joint) for joint in spec.get("joints", range(joint_count)))
        if joint_count < 2 or len(set(joints)) < joint_count:
            raise InputError(f"{source}: a layout needs two or more joints, with unique names")

        def get_index(joint: str | int) -> int:
            if isinstance(joint, str) and joint in joints:
                return joints.index(joint)
            if isinstance(joint, int | np.integer) and 0 <= joint < joint_count:
                return int(joint)
            raise InputError(f"{source}: {joint!r} is not one of the layout's joints")

        def parse_pairs(items: Any) -> tuple[Pair, ...]:
            return tuple((get_index(first), get_index(second)) for first, second in items)

        bones = parse_pairs(spec["bones"] if "joints" in spec else spec["inward"])
        if not bones:
            raise InputError(f"{source}: a layout needs at least one bone")
        dims = spec.get("dims", 3)
        if dims not in (2, 3):
            raise InputError(f'{source}: "dims" is {dims!r}, but must be 2 or 3')
        mirror = parse_pairs(spec["mirror"] if "mirror" in spec else _find_mirror_pairs(joints))
        name = str(spec.get("name", "custom"))
        return cls(name, joints, bones, get_index(spec["center"]), mirror, int(dims))

    def to_dict(self) -> dict[str, Any]:
        """Return plain data that `from_dict` accepts."""
        return {
            "name": self.name,
            "joints": list(self.joints),
            "bones": [[self.joints[a], self.joints[b]] for a, b in self.bones],
            "center": self.joints[self.center],
            "mirror": [[self.joints[a], self.joints[b]] for a, b in self.mirror],
            "dims": self.dims,
        }

    def adapt_to_channels(self, channels: int) -> Layout:
        """Return this layout with `dims` set for (x, y) or (x, y, z, score); 3 channels keep it."""
        if channels not in (2, 3, 4):
            raise InputError(
                f"a joint has {channels} channels, but must have 2 or 3 coordinates and at most "
                "one score"
            )
        return replace(self, dims={2: 2, 3: self.dims, 4: 3}[channels])

    def has_same_skeleton(self, other: Layout) -> bool:
        """Return whether joints, bones, center and dims match, so weights are interchangeable."""
        same_bones = set(map(frozenset, self.bones)) == set(map(frozenset, other.bones))
        return same_bones and (self.joints, self.center, self.dims) == (
            other.joints,
            other.center,
            other.dims,
        )

    def describe(self, channels: int) -> str:
        names = [*"xyz"[: self.dims], "score"][:channels]
        return f"{self.name} ({len(self.joints)} joints of {', '.join(names)})"

    def compute_hop_distances(self) -> np.ndarray:
        """(joints, joints): the number of bones between two joints; inf where there is no path."""
        # A breadth-first search: importing SciPy's would be a tenth of `mmskel predict`.
        neighbors: list[list[int]] = [[] for _ in self.joints]
        for first, second in self.bones:
            neighbors[first].append(second)
            neighbors[second].append(first)
        hops = [[np.inf] * len(self.joints) for _ in self.joints]
        for source, distances in enumerate(hops):
            distances[source], queue = 0, [source]
            for joint in queue:
                for neighbor in neighbors[joint]:
                    if distances[neighbor] == np.inf:
                        distances[neighbor] = distances[joint] + 1
                        queue.append(neighbor)
        return np.array(hops, float)

    def find_parents(self) -> list[int]:
        """Return each joint's neighbor towards the center, or the joint itself if it has none."""
        hops = self.compute_hop_distances()
        inward = (hops == 1) & (hops[self.center][None] < hops[self.center][:, None])
        return [int(row.argmax()) if row.any() else joint for joint, row in enumerate(inward)]

    def get_mirrored_order(self) -> list[int]:
        """The joint order with left and right exchanged."""
        order = list(range(len(self.joints)))
        for left, right in self.mirror:
            order[left], order[right] = right, left
        return order

    def build_adjacency(self, max_hop: int) -> np.ndarray:
        """(max_hop + 1, joints, joints): D^-1/2 A D^-1/2, split by hop distance."""
        hops = self.compute_hop_distances()
        scale = ((hops <= max_hop).sum(1) + 0.001) ** -0.5
        return np.stack([(hops == hop) * np.outer(scale, scale) for hop in range(max_hop + 1)])

    def graph_cfg(self, mode: str = "spatial") -> dict[str, Any]:
        """Return the `graph_cfg` of this layout for an MMAction2 backbone."""
        depth = self.compute_hop_distances()[self.center]
        inward = [(a, b) if depth[a] >= depth[b] else (b, a) for a, b in self.bones]
        layout = {"num_node": len(self.joints), "inward": inward, "center": self.center}
        return {"layout": layout, "mode": mode}


def _find_mirror_pairs(joints: tuple[str, ...]) -> list[tuple[str, str]]:
    """Pair joints whose names differ only by "left" and "right", or by the tokens "l" and "r"."""
    by_name = {joint.lower(): joint for joint in joints}
    pairs = []
    for name, joint in by_name.items():
        mirrored_name = re.sub(r"(?<![a-z])l(?![a-z])", "r", name.replace("left", "right"))
        if mirrored_name != name and mirrored_name in by_name:
            pairs.append((joint, by_name[mirrored_name]))
    return pairs
