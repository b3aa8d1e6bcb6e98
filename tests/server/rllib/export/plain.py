"""Replays a script on a policy's file, with onnxruntime and numpy alone.

    python plain.py POLICY.onnx SCRIPT.npz

A script's arrays are named EPISODE|STEP|TENSOR. It prints the largest difference in an action,
relative where the action exceeds 1.
"""

import sys
from collections import defaultdict

import numpy as np
import onnxruntime


def largest_difference(policy, script):
    session = onnxruntime.InferenceSession(policy)
    widths = {output.name: output.shape[1:] for output in session.get_outputs()}
    episodes = defaultdict(lambda: defaultdict(dict))
    for key, array in script.items():
        episode, step, name = key.split("|", 2)
        episodes[episode][int(step)][name] = array
    worst = 0.0
    for steps in episodes.values():
        state = {}
        for _, tensors in sorted(steps.items()):
            expected = {name: array for name, array in tensors.items() if name in widths}
            feeds = {name: array for name, array in tensors.items() if name not in widths}
            first, actions = next(iter(expected.items()))
            prefix = first.partition("action")[0]
            wanted = list(expected)
            if (following := f"{prefix}next_state") in widths:
                wanted.append(following)
                state = state or {
                    f"{prefix}state": np.zeros((len(actions), *widths[following]), "f")
                }
            found = dict(zip(wanted, session.run(wanted, feeds | state), strict=True))
            if state:
                state = {f"{prefix}state": found[following]}
            for name, array in expected.items():
                assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
                error = np.abs(found[name].astype(float) - array)
                scale = np.maximum(np.abs(array.astype(float)), 1)
                worst = max(worst, np.nan_to_num(error / scale, nan=np.inf).max())
    return worst


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(3)
    print(largest_difference(sys.argv[1], np.load(sys.argv[2])))
