"""A network gives its result the same affine in PyTorch and as an ONNX model."""

import io
import warnings

import numpy as np
import pytest
from torch_support import F, scans, st, torch

import serrate as sr

nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
EVEN, ODD = (8, 12, 16), (7, 9, 13)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def affines(network, shape):
    """Those of the input and of the result, once PyTorch and the model have been seen to agree."""
    network = (network if isinstance(network, nn.Module) else Function(network)).eval()
    x, file = scans(2, (2, *shape)), io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (torch.zeros(x.shape),), file, input_names=["x"], output_names=["y"], dynamo=False)
        eager = network(st.to_torch(x)).affine
    exported = sr.Model(file.getvalue()).run({"x": x})["y"].affine
    assert (eager is None) == (exported is None)
    if eager is not None:
        np.testing.assert_allclose(eager, exported, atol=1e-9)
    return np.asarray(x.affine), exported


def conv(x, kernel=3, **settings):
    return F.conv3d(x, torch.ones(2, int(x.shape[1]), *[kernel] * 3), **settings)


def transposed(x, kernel, **settings):
    return F.conv_transpose3d(x, torch.ones(int(x.shape[1]), 2, *[kernel] * 3), stride=2, **settings)


def shift(x):
    return F.pad(x, (1, 0))[..., :-1]


def cropped(y, x):
    return y[:, :, : x.shape[2], : x.shape[3], : x.shape[4]]


def padded(y, x):
    return F.pad(y, [side for axis in (4, 3, 2) for side in (0, int(x.shape[axis] - y.shape[axis]))])


DOWN = {
    "stride": lambda x: conv(x, stride=2, padding=1),
    "stride, padded after": lambda x: conv(F.pad(x, (0, 1) * 3), stride=2),
    "even kernel": lambda x: conv(x, 4, stride=2, padding=1),
    "max pool": lambda x: F.max_pool3d(x, 2),
    "average pool": lambda x: F.avg_pool3d(x, 3, 2, 1),
    "slice": lambda x: x[:, :, ::2, ::2, ::2],
}
UP = {
    "transposed": lambda y, x: transposed(y, 3, padding=1, output_padding=1),
    "transposed, even": lambda y, x: transposed(y, 2),
    "nearest": lambda y, x: F.interpolate(y, scale_factor=2.0),
    "nearest to a size": lambda y, x: F.interpolate(y, x.shape[2:]),
    "linear": lambda y, x: F.interpolate(y, scale_factor=2.0, mode="trilinear"),
    "corners": lambda y, x: F.interpolate(y, x.shape[2:], mode="trilinear", align_corners=True),
}
JOIN = {"add": torch.add, "cat": lambda a, b: torch.cat([a, b], 1), "none": lambda a, b: a}


@pytest.mark.parametrize("shape", [EVEN, ODD])
@pytest.mark.parametrize("up", UP)
@pytest.mark.parametrize("down", DOWN)
def test_two_levels_down_and_up_lead_to_the_inputs_grid(down, up, shape):
    join = list(JOIN.values())[(list(DOWN).index(down) + list(UP).index(up)) % len(JOIN)]

    def level(x, depth):
        y = DOWN[down](x)
        y = UP[up](level(y, depth - 1) if depth > 1 else y, x)
        if y.shape[2:] != x.shape[2:]:
            y = cropped(y, x) if y.shape[2] > x.shape[2] else padded(y, x)
        return conv(join(y, x), padding=1)

    given, got = affines(lambda x: level(x, 2), shape)
    np.testing.assert_array_equal(got, given)


def two_strides(x):
    return F.avg_pool3d(x, 2) + DOWN["stride"](x)


def attention(x):
    rows = DOWN["stride"](x).flatten(2).transpose(1, 2)
    rows = rows + (rows @ rows.transpose(1, 2)).softmax(-1) @ rows
    return UP["linear"](rows.transpose(1, 2).reshape(2, 2, 4, 6, 8), x)


KEEPING = {
    "attention": attention,
    "attention along one axis": lambda x: (
        x + ((y := x.permute(0, 2, 3, 4, 1)) @ y.transpose(3, 4) @ y).permute(0, 4, 1, 2, 3)
    ),
    "same": lambda x: conv(x, 2, padding="same"),
    "causal": lambda x: x + conv(F.pad(x, (2, 0) * 3)),
    "resized back": lambda x: F.interpolate(conv(x), x.shape[2:], mode="trilinear"),
    "two strides": lambda x: UP["linear"](conv(two_strides(x), padding=1), x),
    "two strides, in place": lambda x: UP["linear"](F.avg_pool3d(x, 2).add_(DOWN["stride"](x)), x),
    "merged patches": lambda x: UP["nearest"](torch.cat([x[..., ::2, ::2, ::2], x[..., 1::2, 1::2, 1::2]], 1), x),
    "padded and cropped": lambda x: UP["linear"](DOWN["stride"](F.pad(x, (1, 3) * 3)), x)[..., 1:-3, 1:-3, 1:-3],
    "enlarged first": lambda x: DOWN["stride"]((y := UP["linear"](x, x)) + UP["linear"](DOWN["stride"](y), y)),
    "mirrored twice": lambda x: x + UP["linear"](DOWN["stride"](x.flip(3)), x).flip(3),
    "tokens": lambda x: UP["linear"](DOWN["stride"](x).flatten(2).relu().view(2, 2, 4, 6, 8), x),
}


@pytest.mark.parametrize("name", KEEPING)
def test_a_result_of_the_inputs_size_has_its_grid(name):
    given, got = affines(KEEPING[name], EVEN)
    np.testing.assert_array_equal(got, given)


@pytest.mark.parametrize(
    ("network", "start", "step"),
    [
        (lambda x: UP["linear"](DOWN["stride"](shift(x)), x), -1, 1),
        (lambda x: shift(UP["linear"](DOWN["stride"](x), x)), -1, 1),
        (lambda x: F.interpolate(shift(F.avg_pool3d(x, 4)), scale_factor=4.0), -4, 1),
        (lambda x: F.pad(conv(x), (2, 0, 1, 1, 1, 1)), -1, 1),
        (lambda x: UP["linear"](DOWN["stride"](x.flip(4)), x), 15, -1),
        (lambda x: F.interpolate(x[..., 4:12], x.shape[2:], mode="trilinear"), 3.75, 0.5),
    ],
)
def test_a_real_shift_flip_or_zoom_shows(network, start, step):
    given, got = affines(network, EVEN)
    along_last = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, step, start], [0, 0, 0, 1]])
    np.testing.assert_allclose(got, given @ along_last, atol=1e-9)


CLASHING = {
    "shifted": lambda x: x + shift(x),
    "shifted, and a skip": lambda x: x + conv(x + shift(x), padding=1),
    "shifted on the way down": lambda x: x + UP["nearest"](shift(DOWN["max pool"](x)), x),
    "shifted, in place": lambda x: x.relu().add_(shift(x)),
    "flipped": lambda x: torch.cat([x, x.flip(2)], 1),
    "skip cropped off centre": lambda x: conv(x) + x[..., 2:, 2:, 2:],
    "two strides": two_strides,
}


@pytest.mark.parametrize("name", CLASHING)
def test_operands_on_different_grids_leave_none(name):
    assert affines(CLASHING[name], EVEN)[1] is None


@pytest.mark.parametrize("size", [(11, 5, 23), (16, 4, 16)])
@pytest.mark.parametrize("settings", [{}, {"mode": "trilinear"}, {"mode": "trilinear", "align_corners": True}])
def test_interpolation_has_one_grid(settings, size):
    assert affines(lambda x: F.interpolate(x, size, **settings), EVEN)[1] is not None


def test_a_pad_that_passes_through_the_inputs_lengths_is_no_shift():
    def network(x):
        blurred = F.avg_pool3d(F.pad(UP["nearest"](DOWN["max pool"](x), x), (1, 0) * 3), 2, 1)
        return torch.cat([x, padded(blurred, x)], 1)

    given, got = affines(network, ODD)
    np.testing.assert_array_equal(got, given)


def test_a_network_without_padding_keeps_its_exact_grid_where_lengths_recur():
    def network(x):
        deep = F.interpolate(conv(conv(F.max_pool3d(x, 2))), scale_factor=2.0, mode="trilinear")
        return deep + x[..., 4:-4, 4:-4, 4:-4]

    given, got = affines(network, (16, 16, 16))
    np.testing.assert_allclose(got[:, :, 3], given @ [4, 4, 4, 1])


NETWORKS = {
    "UNet": {"channels": (2, 2, 2), "strides": (2, 2), "num_res_units": 1},
    "BasicUNet": {"features": (2,) * 6, "upsample": "nontrainable"},
    "DynUNet": {
        "kernel_size": [3] * 3,
        "strides": [1, 2, (2, 2, 1)],
        "upsample_kernel_size": [2, (2, 2, 1)],
        "filters": [2] * 3,
    },
    "SegResNet": {"blocks_down": (1, 1, 1), "blocks_up": (1, 1)},
    "UNETR": {"img_size": 32, "feature_size": 2, "hidden_size": 12, "mlp_dim": 4, "num_heads": 1},
}


@pytest.mark.parametrize("name", NETWORKS)
def test_segmentation_networks_keep_the_grid(name):
    nets = pytest.importorskip("monai.networks.nets")
    network = getattr(nets, name)(spatial_dims=3, in_channels=2, out_channels=2, **NETWORKS[name])
    given, got = affines(network, (33, 35, 32) if name == "BasicUNet" else (32, 32, 32))
    np.testing.assert_array_equal(got, given)
