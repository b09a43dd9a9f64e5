"""Starting from another model's weights."""

from pathlib import Path

from mmskel_plugin.engine.checkpoints import Checkpoint
from mmskel_plugin.errors import InputError
from mmskel_plugin.models import PackedRecognizer

_POSE_WEIGHT = "join.weight"
_PER_JOINT_WEIGHTS = ("mask", "matrix", "graphs", "embedding", _POSE_WEIGHT)


def load_initial_weights(model: PackedRecognizer, source: str | Path) -> str:
    """Copy every weight that still means the same. Returns what was and was not loaded."""
    trained = Checkpoint.open(source).build_model()
    if not isinstance(model.backbone, type(trained.backbone)):
        raise InputError(
            f"{source}: its backbone is {type(trained.backbone).__name__}, but the config's is "
            f"{type(model.backbone).__name__}"
        )
    same_joints = trained.backbone.layout.has_same_skeleton(model.backbone.layout)
    targets, sources = model.backbone.state_dict(), trained.backbone.state_dict()
    loaded, per_joint, other = {}, [], []
    for name, weight in targets.items():
        joint_norm = model.backbone.joint_norm and "input_norm." in name and weight.dim() > 0
        if not same_joints and (joint_norm or name.endswith(_PER_JOINT_WEIGHTS)):
            per_joint.append(name)
        elif name in sources and sources[name].shape == weight.shape:
            loaded[name] = sources[name]
        else:
            other.append(name)
    # A new embedding or graph still passes features on. Any other new layer scrambles them.
    untrained = other + [name for name in per_joint if name.endswith(_POSE_WEIGHT)]
    if model.backbone.frozen and untrained:
        raise InputError(
            f"{source}: its network or layout is not the config's, so --freeze would keep "
            f"untrained weights, such as {untrained[0]}. Leave out --freeze, or use its own config"
        )
    model.backbone.load_state_dict(targets | loaded)

    lines = [f"Loaded {len(loaded)} of {len(targets)} backbone tensors from {source}."]
    if per_joint:
        lines.append(f"Not loaded, because the layout differs: {', '.join(per_joint)}.")
    if other:
        lines.append(f"Not loaded, because the network differs: {', '.join(other)}.")
    same_shape = trained.cls_head.fc.weight.shape == model.cls_head.fc.weight.shape
    if same_shape and model.classes and trained.classes == model.classes:
        model.cls_head.load_state_dict(trained.cls_head.state_dict())
        lines.append("Loaded the head: the classes are the same.")
    else:
        lines.append("The head is new: the classes or its size differ.")
    return "\n".join(lines)
