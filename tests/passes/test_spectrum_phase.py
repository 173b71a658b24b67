"""The phase of a spectrum, as PyTorch exports it."""

import numpy as np

from graphs import Graph, load


def angle(g, parts):
    real, imaginary = (g.Gather(parts, np.array(index), axis=-1) for index in (0, 1))
    slope = g.Atan(g.Div(imaginary, real))
    turned = g.Where(g.Greater(imaginary, 0.0), g.Add(slope, np.pi), g.Sub(slope, np.pi))
    return g.Where(g.Less(real, 0.0), turned, slope)


def test_a_negative_real_bin_has_the_phase_that_it_was_trained_with():
    g, x = Graph(17), np.random.default_rng(0).standard_normal((1, 200), "f")
    spectrum = g.STFT(g.input("x", ["batch", "n"]), np.array(20), np.ones(20, "f"))
    phases = load(g.file(y=angle(g, g.Transpose(spectrum, perm=[0, 2, 1, 3])))).run({"x": x})["y"].numpy()
    expected = np.angle(np.fft.rfft(x.reshape(10, 20).astype("d")) + 0j).T
    assert (expected[0] == np.pi).any()
    np.testing.assert_allclose(phases[0], expected, atol=1e-4)


def test_other_values_keep_the_files_own_test():
    g = Graph(17)
    model = load(g.file(y=angle(g, g.input("x", ["n", 2]))))
    np.testing.assert_allclose(model.run({"x": np.array([[-1, 0]], "f")})["y"].numpy(), [-np.pi])
