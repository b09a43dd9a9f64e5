"""Generated videos, and a generated PoseLandmarker bundle that follows a bright marker.

The bundle's two networks have the real ones' inputs and outputs. The detector fires on the anchors
whose cell is red. The landmark network puts a fixed pose at the centroid of the crop's red channel,
and raises its arms in proportion to the ratio of green to red.
"""

import threading
import zipfile
from fractions import Fraction

import av
import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

MARKER_SIDE = 16
RIGHT_WRIST, LEFT_HIP, RIGHT_HIP = 16, 23, 24
_OPERATORS = schema.BuiltinOperator


def build_standing_pose():
    """Return (33, 2) about the hip center, with the head's top near y = -1."""
    left_side = {
        **{1: (0.02, -0.88), 2: (0.04, -0.88), 3: (0.06, -0.88), 7: (0.09, -0.86)},
        **{9: (0.03, -0.79), 11: (0.2, -0.62), 13: (0.27, -0.33), 15: (0.3, -0.06)},
        **{17: (0.33, 0.02), 19: (0.3, 0.04), 21: (0.27, 0), 23: (0.12, 0), 25: (0.14, 0.45)},
        **{27: (0.14, 0.88), 29: (0.12, 0.94), 31: (0.22, 0.97)},
    }
    pose = np.zeros((33, 2))
    pose[0] = 0, -0.84
    for joint, (x, y) in left_side.items():
        pose[joint], pose[joint + (3 if joint <= 3 else 1)] = (x, y), (-x, y)
    return pose


class GraphBuilder:
    def __init__(self, input_size):
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()]
        )
        self.input = self.add_tensor((1, input_size, input_size, 3))
        self.graph.inputs = [self.input]

    def add_tensor(self, shape, **fields):
        name = f"tensor{len(self.graph.tensors)}"
        self.graph.tensors.append(schema.TensorT(shape=list(shape), name=name, **fields))
        return len(self.graph.tensors) - 1

    def add_constant(self, values, dtype=np.float32):
        values = np.ascontiguousarray(values, dtype)
        self.model.buffers.append(schema.BufferT(data=values.view(np.uint8).ravel()))
        tensor_type = schema.TensorType.INT32 if dtype is np.int32 else schema.TensorType.FLOAT32
        return self.add_tensor(values.shape, buffer=len(self.model.buffers) - 1, type=tensor_type)

    def add_operator(self, code, inputs, shape, options=None):
        output = self.add_tensor(shape)
        options_name = type(options).__name__[:-1] if options else "NONE"
        self.graph.operators.append(
            schema.OperatorT(
                opcodeIndex=len(self.model.operatorCodes),
                inputs=inputs,
                outputs=[output],
                builtinOptionsType=getattr(schema.BuiltinOptions, options_name),
                builtinOptions=options,
            )
        )
        self.model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)
        )
        return output

    def reshape_tensor(self, tensor, shape):
        inputs = [tensor, self.add_constant(shape, np.int32)]
        return self.add_operator(_OPERATORS.RESHAPE, inputs, shape)

    def pool_input(self, stride):
        side = self.graph.tensors[self.input].shape[1] // stride
        options = schema.Pool2DOptionsT(schema.Padding.VALID, stride, stride, stride, stride)
        return self.add_operator(
            _OPERATORS.AVERAGE_POOL_2D, [self.input], (1, side, side, 3), options
        )

    def add_linear(self, tensor, weights, bias):
        """Apply (outputs, inputs) `weights` to each run of `inputs` values."""
        row_count = np.prod(self.graph.tensors[tensor].shape) // np.shape(weights)[1]
        tensor = self.reshape_tensor(tensor, (row_count, np.shape(weights)[1]))
        inputs = [tensor, self.add_constant(weights), self.add_constant(bias)]
        options = schema.FullyConnectedOptionsT()
        return self.add_operator(
            _OPERATORS.FULLY_CONNECTED, inputs, (row_count, len(bias)), options
        )

    def serialize_model(self, outputs):
        self.graph.outputs = outputs
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def build_detector():
    graph = GraphBuilder(224)
    cells = graph.add_linear(graph.pool_input(8), [[10, 0, 0], [0, 0, 0]], [-5, -50])
    parts = [
        graph.reshape_tensor(cells, (1, 1568, 1)),
        graph.add_constant(np.full((1, 686, 1), -50)),
    ]
    options = schema.ConcatenationOptionsT(axis=1)
    logits = graph.add_operator(_OPERATORS.CONCATENATION, parts, (1, 2254, 1), options)
    box = [0, 0, 100, 100, 0, 0, 0, -35, 0, 0, 0, 0]
    values = graph.reshape_tensor(graph.add_linear(logits, np.zeros((12, 1)), box), (1, 2254, 12))
    return graph.serialize_model([values, logits])


def build_landmark_network(arm_gain):
    graph = GraphBuilder(64)
    y, x = np.indices((32, 32)) * 2 + 0.5
    weights = np.zeros((4, 32, 32, 3))
    weights[0, ..., 0], weights[1, ..., 0], weights[2, ..., 1], weights[3, ..., 0] = x, y, 1, 1
    moments = graph.add_linear(graph.pool_input(2), weights.reshape(4, -1), [0, 0, 0, 1e-3])
    red_sums = graph.add_linear(moments, np.tile([0, 0, 0, 1], (4, 1)), np.zeros(4))
    ratios = graph.add_operator(_OPERATORS.DIV, [moments, red_sums], (1, 4), schema.DivOptionsT())
    radius = 64 / 2.5  # keeps the region's size constant
    weights, bias = np.zeros((39, 5, 4)), np.zeros((39, 5))
    weights[:, 0, 0] = weights[:, 1, 1] = 1
    weights[13:23, 1, 2] = -arm_gain * radius * np.repeat([0.55, 1], [2, 8])
    bias[:33, :2], bias[34, 1], bias[:, 3:] = radius * build_standing_pose(), -radius, 4
    bias[:33, 2] = 3 * build_standing_pose()[:, 1]
    landmarks = graph.add_linear(ratios, weights.reshape(195, 4), bias.ravel())
    presence = graph.add_linear(moments, [[0, 0, 0, 0.2]], [0])
    heatmaps = graph.add_linear(presence, np.zeros((4 * 39, 1)), np.full(4 * 39, -20))
    heatmaps = graph.reshape_tensor(heatmaps, (1, 2, 2, 39))
    mask, world_landmarks = graph.pool_input(4), graph.pool_input(8)
    return graph.serialize_model([landmarks, presence, mask, heatmaps, world_landmarks])


def write_pose_model(path, arm_gain=1.1):
    with zipfile.ZipFile(path, "w") as bundle:
        bundle.writestr(zipfile.ZipInfo("pose_detector.tflite"), build_detector())
        content = build_landmark_network(arm_gain)
        bundle.writestr(zipfile.ZipInfo("pose_landmarks_detector.tflite"), content)
    return path


def draw_markers(markers, shape=(120, 192)):
    """Return an RGB image with a square for each (x, y, arm height in [0, 1])."""
    image = np.zeros((*shape, 3), np.uint8)
    for x, y, arm_height in markers:
        left, top = round(x) - MARKER_SIDE // 2, round(y) - MARKER_SIDE // 2
        image[top : top + MARKER_SIDE, left : left + MARKER_SIDE] = 255, round(255 * arm_height), 0
    return image


def generate_action(label, frame_count=20, seed=0, fps=10):
    """Return the images of a marker that waves its arms, or stands."""
    rng = np.random.default_rng(seed)
    x, y, phase = rng.uniform((60, 50, 0), (130, 70, 6))
    times = np.arange(frame_count) / fps
    heights = 0.7 + 0.3 * np.sin(9 * times + phase) if label == "wave" else 0 * times
    return [
        draw_markers([(x + 4 * np.sin(2 * time + phase), y, height)])
        for time, height in zip(times, heights, strict=True)
    ]


def write_video(path, images, fps=10, timestamps=None, configure_stream=None, codec="libx264"):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"movflags": "+faststart"} if path.suffix == ".mp4" else {}
    time_base = Fraction(1, fps if timestamps is None else 1000)
    with av.open(path, "w", container_options=options) as container:
        stream = container.add_stream(codec, fps, time_base=time_base)
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        stream.cctx.thread_count = 1
        if configure_stream:
            configure_stream(stream)
        for index, image in enumerate(images):
            picture = av.VideoFrame.from_ndarray(image, "rgb24")
            picture.pts = index if timestamps is None else round(1000 * timestamps[index])
            picture.time_base = time_base
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


class MockCamera:
    """Replaces cv2.VideoCapture. `images` are RGB."""

    def __init__(self, images, is_open=True):
        self.images, self.is_open, self.release_event = iter(images), is_open, threading.Event()

    def isOpened(self):
        return self.is_open

    def read(self):
        image = next(self.images, None)
        return (False, None) if image is None else (True, image[..., ::-1].copy())

    def release(self):
        self.release_event.set()
