"""The layers as the equations read: one (channels, frames, joints) tensor per body, one branch
at a time, in float64. Only the weights come from the modules under test."""

from itertools import pairwise

import torch
import torch.nn.functional as F


def map_branches(groups, bodies, layer):
    """Run `layer(branch, its bodies)` on each branch, and concatenate the channels."""
    branches = [layer(g, [x.chunk(groups)[g] for x in bodies]) for g in range(groups)]
    return [torch.cat(parts) for parts in zip(*branches, strict=True)]


def apply_batch_norm(norm, bodies):
    if norm.training:
        values = torch.cat([x.flatten(1) for x in bodies], 1)
        mean, var = values.mean(1), values.var(1, correction=0)
        with torch.no_grad():
            norm.running_mean.copy_(0.9 * norm.running_mean + 0.1 * mean)
            norm.running_var.copy_(0.9 * norm.running_var + 0.1 * values.var(1))
    else:
        mean, var = norm.running_mean, norm.running_var
    mean, var, gain, shift = (v[:, None, None] for v in (mean, var, norm.weight, norm.bias))
    return [(x - mean) / (var + 1e-5).sqrt() * gain + shift for x in bodies]


def apply_conv1x1(x, weight, bias=None):
    return F.conv2d(x, weight.T[..., None, None], bias)


def apply_linear(layer, bodies):
    groups = len(layer.weight)
    bias = [None] * groups if layer.bias is None else layer.bias.chunk(groups)
    return map_branches(
        groups, bodies, lambda g, xs: [apply_conv1x1(x, layer.weight[g], bias[g]) for x in xs]
    )


def apply_conv_bn(layer, bodies):
    return apply_batch_norm(layer.norm, apply_linear(layer, bodies))


def apply_relu(bodies, residuals=None):
    residuals = residuals or [0] * len(bodies)
    return [(x + r).relu() for x, r in zip(bodies, residuals, strict=True)]


def apply_temporal_conv(layer, bodies):
    def convolve_branch(g, xs):
        weight, bias = layer.weight.chunk(layer.groups)[g], layer.bias.chunk(layer.groups)[g]
        ys = [F.conv2d(x, weight, bias, (layer.stride, 1), (weight.shape[2] // 2, 0)) for x in xs]
        return [y.chunk(2)[0] * y.chunk(2)[1].sigmoid() for y in ys] if layer.gate else ys

    return apply_relu(
        apply_batch_norm(layer.norm, map_branches(layer.groups, bodies, convolve_branch))
    )


def apply_squeeze_excite(layer, bodies):
    hidden = apply_linear(layer.squeeze, [x.mean((1, 2), keepdim=True) for x in bodies])
    gates = apply_linear(layer.excite, [h.tanh() for h in hidden])
    return [x + x * gate.sigmoid() for x, gate in zip(bodies, gates, strict=True)]


def apply_attention(layer, bodies):
    logits = apply_linear(
        layer.logits, apply_temporal_conv(layer.conv, [x.mean(2, keepdim=True) for x in bodies])
    )
    weights = [(a.softmax(1) * a.shape[1]).clamp(max=4) for a in logits]
    weighted = [x * a for x, a in zip(bodies, weights, strict=True)]
    return apply_relu(apply_batch_norm(layer.norm, weighted), bodies)


def build_hop_adjacency(layout, max_hop=2):
    """From the bone list alone: one normalized matrix for each distance up to `max_hop`."""
    links = torch.eye(len(layout.joints), dtype=torch.float64)
    for a, b in layout.bones:
        links[a, b] = links[b, a] = 1
    within = [(torch.linalg.matrix_power(links, hop) > 0).double() for hop in range(max_hop + 1)]
    degree = torch.diag((within[-1].sum(1) + 0.001) ** -0.5)
    exact = [within[0], *(outer - inner for inner, outer in pairwise(within))]
    return [degree @ matrix @ degree for matrix in exact]


def apply_graph(graph, x):
    return torch.einsum("vw,ctw->ctv", graph, x)


def compute_mean_dot(a, b):
    return a.flatten(0, 1).T @ b.flatten(0, 1) / (a.shape[0] * a.shape[1])


def apply_tgu_graph_conv(layer, layout, bodies):
    stem = hasattr(layer, "conv")

    def convolve_hop(g, k, x):
        graph = build_hop_adjacency(layout)[k] * layer.mask[g, :, k] + layer.matrix[g, :, 0]
        if stem:
            weight = layer.conv.weight[g].chunk(3)[k]
            return apply_graph(graph, apply_conv1x1(x, weight[:-1], weight[-1]))
        query, key = (apply_conv1x1(x, w[g, k, :-1], w[g, k, -1]) for w in (layer.query, layer.key))
        value = apply_conv1x1(x, layer.weight[g].chunk(3, 1)[k], layer.bias[g, 0].chunk(3)[k])
        return apply_graph(graph + compute_mean_dot(query, key).softmax(1), value)

    ys = map_branches(
        layer.groups,
        bodies,
        lambda g, xs: [sum(convolve_hop(g, k, x) for k in range(3)) for x in xs],
    )
    return (
        apply_relu(apply_batch_norm(layer.conv.norm, ys))
        if stem
        else apply_relu(apply_batch_norm(layer.norm, ys), bodies)
    )


def apply_sar_graph_conv(layer, layout, bodies):
    def apply_both_paths(g, x):
        if layer.gaussian:
            distance = (x[..., None] - x[..., None, :]).square().mean((0, 1))
            kernel = torch.exp(-distance / 2)
            delta = kernel / kernel.sum(1, keepdim=True)
        else:
            delta = compute_mean_dot(x, x).softmax(1)
        omega = sum(build_hop_adjacency(layout, max_hop=1)) * layer.mask[g]
        return torch.cat([apply_graph(omega, x), apply_graph(delta, x)])

    joined = map_branches(layer.groups, bodies, lambda g, xs: [apply_both_paths(g, x) for x in xs])
    ys = map_branches(
        layer.groups,
        apply_conv_bn(layer.conv, joined),
        lambda g, xs: apply_relu([x.softmax(0) for x in xs]),
    )
    return [y + x for y, x in zip(ys, bodies, strict=True)] if layer.residual else ys


def apply_shortcut(layer, bodies):
    bodies = [x[:, :: layer.conv.stride if layer.conv else 1] for x in bodies]
    return apply_conv_bn(layer.conv, bodies) if layer.conv else bodies


def apply_block(layer, graph_conv, bodies):
    ys = graph_conv(layer.graph_conv, apply_relu(apply_conv_bn(layer.spatial_down, bodies)))
    bodies = apply_relu(
        apply_conv_bn(layer.spatial_up, ys), apply_shortcut(layer.spatial_shortcut, bodies)
    )
    ys = apply_temporal_conv(layer.temporal, apply_relu(apply_conv_bn(layer.temporal_down, bodies)))
    ys = apply_squeeze_excite(layer.se, ys) if layer.se else ys
    bodies = apply_relu(
        apply_conv_bn(layer.temporal_up, ys), apply_shortcut(layer.temporal_shortcut, bodies)
    )
    return apply_attention(layer.attention, bodies) if layer.attention else bodies


def apply_lite_block(layer, bodies):
    ys = apply_temporal_conv(layer.temporal, bodies)
    ys = [torch.cat([apply_graph(layer.graphs[0, :, k], y) for k in range(3)]) for y in ys]
    return apply_relu(apply_conv_bn(layer.conv, ys), apply_shortcut(layer.shortcut, bodies))


def merge_joints_into_channels(bodies):
    return [torch.cat(x.split(1, dim=2)) for x in bodies]


def apply_pose_embedding(layer, bodies):
    return apply_relu(
        apply_conv_bn(
            layer.join, merge_joints_into_channels(apply_relu(apply_conv_bn(layer.narrow, bodies)))
        )
    )


def apply_pose_block(layer, bodies):
    return apply_relu(
        apply_conv_bn(layer.conv, apply_temporal_conv(layer.temporal, bodies)), bodies
    )
