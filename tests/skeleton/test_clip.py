from itertools import product

import numpy as np
import pytest

from mmskel_plugin.skeleton.clip import find_valid_joints, zero_missing_joints


@pytest.mark.parametrize(("dims", "channels"), [(2, 2), (2, 3), (3, 3), (3, 4)])
def test_mask_and_zeroing_follow_documented_definition(dims, channels):
    joints = list(product([0, 0.5, -2, np.nan, -np.inf, 1e9], repeat=channels))
    expected = [
        all(abs(value) < 1e9 for value in joint)
        and (joint[-1] > 0 if channels > dims else any(joint))
        for joint in joints
    ]
    assert find_valid_joints(np.array(joints), dims).tolist() == expected
    zeroed = zero_missing_joints(np.array(joints), dims)
    np.testing.assert_array_equal(zeroed, np.where(np.array(expected)[:, None], joints, 0))
