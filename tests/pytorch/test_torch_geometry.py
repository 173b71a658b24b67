"""Layers keep each element's place in the world.

The channels of the input are its own world coordinates, so a layer that averages gives those of its results.
"""

import numpy as np
import pytest
from torch_support import F, affine_of, assert_same_record, ids, scans, st, torch

import serrate as sr

SHAPE = (12, 10, 16)


def world(affines, shape):
    voxels = np.concatenate([np.indices(shape), np.ones((1, *shape))])
    return np.einsum("bij,j...->bi...", affines[:, :3], voxels)


def coordinates():
    affines = np.stack([affine_of(0), affine_of(1)])
    x = sr.asarray(world(affines, SHAPE), affine=affines)
    x.meta.set("id", ["a", "b"])
    return st.to_torch(x)


def averaged(convolve, kernel, **options):
    """Only results that have their whole kernel count, and the others are NaN."""

    def layer(t):
        weight = torch.ones(3, 1, *kernel, dtype=t.dtype)
        counts = convolve(torch.ones(t.shape, dtype=t.dtype), weight, groups=3, **options)
        return convolve(t, weight, groups=3, **options) / torch.where(counts == counts.max(), counts, torch.nan)

    return layer


def inner(layer):
    return lambda t: layer(t)[..., 2:-2, 2:-2, 2:-2]


def middle(pool):
    return lambda t: (pool(t) - pool(-t)) / 2


EXACT = {
    "conv": averaged(F.conv3d, (3, 3, 3), padding=1),
    "conv, valid": averaged(F.conv3d, (2, 3, 4), padding="valid"),
    "conv, strided": averaged(F.conv3d, (3, 2, 4), stride=(2, 3, 1), padding=(1, 0, 2), dilation=(1, 2, 3)),
    "transposed": averaged(
        F.conv_transpose3d, (3, 3, 2), stride=(2, 2, 1), padding=(1, 0, 1), output_padding=(1, 0, 0)
    ),
    "transposed, dilated": averaged(F.conv_transpose3d, (3, 2, 2), dilation=2),
    "average pool": lambda t: F.avg_pool3d(t, (2, 3, 4)),
    "padded pool": lambda t: F.avg_pool3d(t, 3, 2, 1)[..., 1:, 1:, 1:],
    "max pool": middle(lambda t: F.max_pool3d(t, 2, (1, 2, 3), dilation=2)),
    "max pool with indices": middle(lambda t: torch.nn.MaxPool3d(2, return_indices=True)(t)[0]),
    "pool of two axes": lambda t: torch.stack([F.avg_pool2d(sample, 2) for sample in t]),
    "adaptive": lambda t: F.adaptive_avg_pool3d(t, (3, None, 1)),
    "area": lambda t: F.interpolate(t, (6, 5, 4), mode="area"),
    "linear": inner(lambda t: F.interpolate(t, (17, 7, 16), mode="trilinear")),
    "linear by factor": inner(lambda t: F.interpolate(t, scale_factor=(1.7, 0.75, 2), mode="trilinear")),
    "recomputed": inner(lambda t: F.interpolate(t, scale_factor=1.7, mode="trilinear", recompute_scale_factor=True)),
    "corners": lambda t: F.interpolate(t, (17, 1, 5), mode="trilinear", align_corners=True),
    "nearest, down": lambda t: F.interpolate(t, scale_factor=0.5),
    "nearest, up and back": lambda t: F.avg_pool3d(F.interpolate(t, scale_factor=(2.0, 3.0, 1.0)), (2, 3, 1)),
    "unshuffled": lambda t: F.pixel_unshuffle(t.unsqueeze(3), 2).mean(3),
    "pad": lambda t: F.pad(t, (1, -1, 0, 3, -2, 1, 0, 0, 0, 0), value=torch.nan),
    "permuted": lambda t: F.avg_pool3d(t.flip(2).permute(0, 1, 4, 2, 3)[:, :, 1::2], (2, 3, 1)),
    "rot90": lambda t: t.rot90(3, (4, 2)),
}


@pytest.mark.parametrize("name", EXACT)
def test_results_lie_where_the_affine_says(name):
    y = EXACT[name](coordinates())
    counted = ~np.isnan(y.numpy())
    assert counted.any()
    np.testing.assert_allclose(y.numpy()[counted], world(y.affine, y.shape[2:])[counted], atol=1e-6)
    assert ids(y) == ["a", "b"]


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_the_nearest_voxel_is_at_most_half_a_voxel_away(mode):
    t = coordinates()
    y = F.interpolate(t, (17, 7, 40), mode=mode)
    errors = np.einsum("bij,bj...->bi...", np.linalg.inv(t.affine[:, :3, :3]), y.numpy() - world(y.affine, y.shape[2:]))
    assert np.abs(errors).max() <= 0.5 + 1e-9


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_the_ways_down_and_up_of_a_network_meet_on_one_grid():
    t, nn = coordinates().float(), torch.nn
    for layers in (
        [nn.Conv3d(3, 4, 3, 2, 1), nn.ConvTranspose3d(4, 2, 3, 2, 1, 1)],
        [nn.MaxPool3d(2), nn.Upsample(scale_factor=2)],
        [nn.AvgPool3d(2), nn.ConvTranspose3d(3, 2, 2, 2)],
        [nn.Conv3d(3, 3, 2, padding="same")],
        [nn.Conv3d(3, 3, 3, padding=1, padding_mode="reflect")],
    ):
        y = torch.cat([t, nn.Sequential(*layers)(t)], 1)
        np.testing.assert_allclose(y.affine, t.affine, atol=1e-12)


def test_a_sample_alone_and_a_plane_follow_the_same_rules():
    t, weight = coordinates(), torch.ones(4, 3, 3, 3, 3, dtype=torch.float64)
    assert_same_record(F.conv3d(t[1], weight, stride=2), F.conv3d(t, weight, stride=2)[1])
    assert_same_record(
        F.conv2d(t[:, :, 5], weight[:, :, 0], stride=2), F.conv3d(t, weight[:, :, :1], stride=(1, 2, 2))[:, :, 5]
    )


def test_mixing_a_spatial_axis_or_samples_leaves_no_geometry():
    t = coordinates()
    assert F.conv2d(t[:, 0], torch.ones(12, 12, 1, 1, dtype=t.dtype)).affine is None
    assert torch.nn.Linear(16, 16)(t.float()).affine is None
    pooled = F.max_pool3d(t.transpose(0, 2), 3, 1, 1)
    assert (pooled.affine, "id" in pooled.meta) == (None, False)


@pytest.mark.parametrize("key", [np.s_[:], np.s_[::-1], np.s_[1:], np.s_[[2, 2, 0, 1]], np.s_[:, :, 1:]])
def test_a_layer_gives_each_sample_of_a_view_the_grid_that_it_gets_alone(key):
    x = st.to_torch(scans()[key])
    np.testing.assert_equal(F.avg_pool3d(x, 2).affine, [F.avg_pool3d(sample, 2).affine for sample in x])


def tokens(t):
    return t.flatten(2).transpose(1, 2)


def voxels(t):
    return t.transpose(1, 2).reshape(2, -1, *SHAPE)


def with_heads(t):
    heads = tokens(t).unflatten(2, (3, 1)).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).flatten(2)


def with_einops(t):
    rearrange = pytest.importorskip("einops").rearrange
    return rearrange(rearrange(t, "b c d h w -> b (d h w) c").relu(), "b (d h w) c -> b c d h w", d=12, h=10)


RESTORED = {
    "conv1d": lambda t: torch.nn.Conv1d(3, 5, 1)(t.flatten(2)).view(2, 5, *SHAPE),
    "linear and norm": lambda t: voxels(F.layer_norm(torch.nn.Linear(3, 4)(tokens(t)), (4,))),
    "group norm": lambda t: F.group_norm(t.flatten(2), 1).unflatten(2, SHAPE),
    "residual": lambda t: voxels(tokens(t) + tokens(t.flip(2).contiguous().flip(2)[:, :, :]).relu()),
    "two slices": lambda t: voxels(tokens(F.pad(t, (1, 0))[..., 1:]) + tokens(F.pad(t, (2, 0))[..., 2:])),
    "channels": lambda t: voxels(torch.cat([tokens(t)[..., 1:], tokens(t)], 2)),
    "attention": lambda t: voxels(with_heads(t)),
    "samples in rows": lambda t: t.reshape(6, -1).relu().reshape(t.shape),
    "two axes": lambda t: t.flatten(3).relu().view(t.shape),
    "in two steps": lambda t: t.flatten(3).flatten(2).unflatten(2, (12, 160)).unflatten(3, (10, 16)),
    "einops": with_einops,
}


@pytest.mark.parametrize("name", RESTORED)
def test_flattening_the_spatial_axes_and_restoring_them_keeps_the_grid(name):
    t = coordinates().float()
    assert (t.flatten(2).affine, t.flatten(2).spatial_axes) == (None, ())
    assert_same_record(RESTORED[name](t), t)


@pytest.mark.parametrize("kind", [st.from_torch, st.to_torch])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.flip(3)[:, :, 1::2],
        lambda x: x.permute(0, 1, 4, 2, 3),
        lambda x: x[:, :, 3:4],
        lambda x: x[:, :, :, 2:3, 5:6],
    ],
)
def test_restored_voxels_lie_where_the_affine_says(kind, view):
    x = view(kind(coordinates()))
    y = x.reshape(2, 3, -1).transpose(1, 2).reshape(2, *x.shape[2:], 3).permute(0, 4, 1, 2, 3)
    np.testing.assert_allclose(y.numpy(), world(y.affine, y.shape[2:]))


MOVED = {
    "other lengths": lambda t: t.flatten(2).view(2, 3, 16, 10, 12),
    "flipped": lambda t: t.flatten(2).flip(2).view(t.shape),
    "rolled": lambda t: t.flatten(2).roll(1, 2).view(t.shape),
    "shifted": lambda t: F.pad(t.flatten(2), (1, -1)).view(t.shape),
    "sorted": lambda t: t.flatten(2).sort(2).values.view(t.shape),
    "not transposed back": lambda t: tokens(t).reshape(t.shape),
    "mixed voxels": lambda t: (t.flatten(2) @ torch.ones(1920, 1920, dtype=t.dtype)).view(t.shape),
    "with the channels": lambda t: t.flatten(1).view(t.shape),
    "other order": lambda t: (t.flatten(2) + t.transpose(2, 4).flatten(2) + t.flatten(2)).view(t.shape),
    "other grid": lambda t: (t.flatten(2) + t.flip(2).flatten(2)).view(t.shape) + t,
    "written over": lambda t: t.flatten(2).copy_(t.flip(2).flatten(2)).view(t.shape),
}


@pytest.mark.parametrize("name", MOVED)
def test_any_other_way_back_from_a_flat_axis_has_no_grid(name):
    y = MOVED[name](coordinates())
    assert (y.affine, ids(y)) == (None, ["a", "b"])
