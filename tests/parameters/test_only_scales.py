"""A type with one scale takes that scale's name, and refuses any other."""

import pytest

import pmnl as nl


@pytest.mark.parametrize(
    ("kind", "value", "scale"),
    [
        (nl.RealDiagonalMatrix, [1.0, 2.0], "log"),
        (nl.ProbabilityVector, [0.3, 0.7], "stickbreak"),
        (nl.DiscreteTransitionMatrix, [[0.3, 0.7], [0.6, 0.4]], "stickbreakrows"),
        (nl.ContinuousTransitionMatrix, [[-1.0, 1.0], [2.0, -2.0]], "lograterows"),
    ],
)
def test_a_type_with_one_scale(kind, value, scale):
    named, plain = (nl.FixedEffects(a=kind(value, **own)) for own in ({"scale": scale}, {}))
    assert (named.transform(named.initial) == plain.transform(plain.initial)).all()
    with pytest.raises(nl.ModelError, match=f"one scale, '{scale}', and not 'identity'"):
        kind(value, scale="identity")
