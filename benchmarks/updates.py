"""The CPU time of one gradient step: ours, and that of a plain torch loop with the same networks.

Ours includes its share of making the batch, of the metrics, and of sending the weights.
"""

import copy
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.distributions import Normal
from torch.nn import functional

from bridge_server import Trainer, process, tune_process


def _milliseconds(work: Callable[[], int], seconds: float) -> dict[str, float]:
    """`work` returns how many gradient steps it took."""
    with process.tuned(images=False):
        work()
        steps, start = 0, time.thread_time()
        while (elapsed := time.thread_time() - start) < seconds:
            steps += work()
    return {"step_ms": 1000 * elapsed / steps}


def _trainer(algo: str, env: str) -> Trainer:
    tune_process()
    return Trainer(algo, listen="127.0.0.1:0", seed=0, sim=f"bridge-client gym {env} --num-envs 16")


def our_ppo(seconds: float) -> dict[str, float]:
    with _trainer("PPO", "CartPole-v1") as trainer:
        for _ in range(4):
            trainer.train()
        algorithm, config = trainer.algorithm, trainer.algorithm.config
        chunks = algorithm.env_runner.gather_batch().chunks
        rows = sum(len(chunk) + 1 for chunk in chunks)
        trainer.reset_config({"lr": 1e-9})  # The chunks then stay on-policy.
        options = {"num_epochs": config.num_epochs, "minibatch_size": config.minibatch_size}

        def work() -> int:
            algorithm.learn(chunks, shuffle_batch_per_epoch=True, **options)
            return -(-config.num_epochs * rows // config.minibatch_size)

        return _milliseconds(work, seconds)


def our_sac(seconds: float) -> dict[str, float]:
    with _trainer("SAC", "Pendulum-v1") as trainer:
        while not trainer.train()["learner"]:
            pass

        def work() -> int:
            trainer.algorithm.replay(8)  # As many as the preset makes for a rollout.
            trainer.algorithm.send_weights()
            return 8

        return _milliseconds(work, seconds)


def _mlp(inputs: int, width: int, outputs: int, after: Callable[[], list[nn.Module]]) -> nn.Module:
    hidden = nn.Linear(inputs, width), *after(), nn.Linear(width, width), *after()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def _descend(optimizer: Any, loss: torch.Tensor, most_norm: float) -> None:
    parameters = optimizer.param_groups[0]["params"]
    optimizer.zero_grad()
    loss.backward(inputs=parameters)
    nn.utils.clip_grad_norm_(parameters, most_norm, foreach=True)
    optimizer.step()


def plain_ppo(seconds: float) -> dict[str, float]:
    policy, value = (_mlp(4, 64, outputs, lambda: [nn.Tanh()]) for outputs in (2, 1))
    optimizer = torch.optim.Adam([*policy.parameters(), *value.parameters()], 1e-9, fused=True)
    observations, actions = torch.randn(2048, 4), torch.randint(2, (2048,))
    former, advantages, targets = torch.randn(3, 2048)

    def work() -> int:
        for rows in torch.randperm(2048).split(256):
            seen, advantage = observations[rows], advantages[rows]
            log_p = policy(seen).log_softmax(-1).gather(1, actions[rows, None])[:, 0]
            ratio = (log_p - former[rows]).exp()
            gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
            error = functional.mse_loss(value(seen)[:, 0], targets[rows])
            _descend(optimizer, 0.5 * error - gain, 0.5)
        return 8

    return _milliseconds(work, seconds)


def plain_sac(seconds: float) -> dict[str, float]:
    def network(inputs: int, outputs: int) -> nn.Module:
        return _mlp(inputs, 128, outputs, lambda: [nn.LayerNorm(128), nn.ReLU()])

    actor, critics = network(3, 2), nn.ModuleList([network(4, 1), network(4, 1)])
    targets, log_alpha = copy.deepcopy(critics), torch.tensor(-4.0, requires_grad=True)
    groups = list(critics.parameters()), list(actor.parameters()), [log_alpha]
    optimizers = [torch.optim.Adam(group, 1e-3, fused=True) for group in groups]
    random = np.random.default_rng(0)
    buffer = [random.standard_normal((5000, width), np.float32) for width in (3, 1, 1, 3)]

    def sample(seen: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, log_std = actor(seen).chunk(2, -1)
        normal = Normal(mean, log_std.clamp(-20, 2).exp(), validate_args=False)
        action = (raw := normal.rsample()).tanh()
        return action, (normal.log_prob(raw) - (1 - action**2 + 1e-6).log()).sum(-1, keepdim=True)

    def values(networks: Any, seen: torch.Tensor, action: torch.Tensor) -> list[torch.Tensor]:
        return [network(torch.cat([seen, action], -1)) for network in networks]

    def work() -> int:
        rows, alpha = random.integers(5000, size=128), log_alpha.detach().exp()
        seen, taken, reward, following = (torch.from_numpy(column[rows]) for column in buffer)
        with torch.no_grad():
            action, log_p = sample(following)
            later = torch.minimum(*values(targets, following, action)) - alpha * log_p
        errors = [
            functional.huber_loss(q, reward + 0.99 * later) for q in values(critics, seen, taken)
        ]
        _descend(optimizers[0], errors[0] + errors[1], 10)
        action, log_p = sample(seen)
        judged = torch.minimum(*values(critics, seen, action))
        _descend(optimizers[1], (alpha * log_p - judged).mean(), 10)
        _descend(optimizers[2], -log_alpha * (log_p.detach().mean() - 1), 10)
        with torch.no_grad():
            for slow, fast in zip(targets.parameters(), groups[0], strict=True):
                slow.lerp_(fast, 0.05)
        return 1

    return _milliseconds(work, seconds)
