"""Gazebo through many resets, and through training on images."""

import contextlib

import psutil

from tests.client.adapters.gazebo.support import (
    connections,
    edited,
    gazebo_process,
    open_env,
    record,
    require_gazebo,
    train,
)


def test_a_thousand_resets_keep_one_connection_and_flat_memory(tmp_path, monkeypatch):
    require_gazebo()
    # Gazebo opens sockets to every other that it discovers, such as those of parallel tests.
    for name, port in (("MSG", 11317), ("SRV", 11318)):
        monkeypatch.setenv(f"GZ_DISCOVERY_{name}_PORT", str(port))
    world = edited(tmp_path, "pusher.sdf")
    with contextlib.closing(open_env(world)) as env:
        assert len({env.reset(seed=7)[0].tobytes() for _ in range(10)}) == 1
        process = gazebo_process(psutil.Process(), world)
        for seed in range(50):
            record(env, seed, 1)
        ports, memory = connections(process, env.address), process.memory_info().rss
        descriptors = process.num_fds()
        assert len({env.reset(seed=7)[0].tobytes() for _ in range(1000)}) == 1
        assert len(ports) == 1
        assert connections(process, env.address) == ports
        assert process.memory_info().rss - memory < 2 * 2**20
        assert process.num_fds() <= descriptors


def test_the_camera_pusher_trains(tmp_path):
    require_gazebo()
    flags = ["--num-sims", 1, "--stop-steps", 256, "--set", "train_batch_size=128"]
    flags += ["--set", "minibatch_size=128", "--set", "num_epochs=1"]
    metrics = train(tmp_path, "pusher_camera.yaml", *flags)
    assert metrics[-1]["iteration"] >= 2
    assert "success" in metrics[-1]["stats"]
