"""Each way of writing a model on voxels, crossed with each way of using it."""

import pytest
import sweep

# What a plain Keras model must refuse, besides cutting arrays. All else must work.
LOADING = {"file", "deepcopy", "pickle"}
ALSO_REFUSED = {
    "subclassed": {"served"},
    "made_in_build": {"served", *LOADING},
    "functional_in_subclassed": {"served"},
    "subclassed_in_subclassed": {"served"},
}


@pytest.mark.parametrize(("style", "base", "entry"), sweep.WAYS)
def test_each_use_is_right_or_names_the_cure(style, base, entry, rng, tmp_path):
    refused = sweep.refused_uses(style, base, entry, False, rng, tmp_path)
    expected = {"predict", "fit", *ALSO_REFUSED.get(style, ())} if base == "keras" else set()
    assert refused == expected
