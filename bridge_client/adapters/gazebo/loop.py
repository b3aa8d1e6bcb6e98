"""Plays an backend's episodes against the server, with one message for all copies in a step."""

import itertools

from bridge_client.adapters.gazebo.backend import Backend
from bridge_client.adapters.gazebo.errors import TaskError
from bridge_client.adapters.gazebo.video import Video
from bridge_client.adapters.gazebo.world_copy import WorldCopy
from bridge_client.adapters.play import Play
from bridge_client.client import Client
from bridge_client.episode import Episode
from bridge_client.errors import EpisodeAborted


def play_episodes(client: Client, backend: Backend, play: Play, video: Video | None) -> None:
    """Plays until `play.episodes` have ended, or for ever."""
    if len(backend.stations) > 1 and client._session.welcome.driven:
        raise TaskError(
            "An env adapter resets and steps each environment by itself, but copies share one "
            "clock. Use --copies 1 with several simulators, or train with bridge-server."
        )
    supply = itertools.count() if play.episodes is None else iter(range(play.episodes))
    playing: dict[WorldCopy, Episode] = {}
    while True:
        for station in backend.stations:
            if station not in playing and next(supply, None) is not None:
                playing[station] = _start(client, station, play)
        if not playing:
            return
        backend.step(list(playing))
        if video is not None and backend.stations[0] in playing:
            video.add(backend.frame())
        try:
            for station in [station for station in playing if station.done]:
                _end(playing[station], station)
                del playing[station]
            _act(client, playing)
        except EpisodeAborted:
            # Only an env adapter aborts, so there is one station.
            playing = {station: _start(client, station, play) for station in playing}


def _start(client: Client, station: WorldCopy, play: Play) -> Episode:
    episode = client.start_episode(train=play.train)
    if station.rules.has_agents:
        for agent, seat in station.rules.seats.items():
            episode.join(agent, seat.role)
    station.reset(episode.seed, episode.options)
    return episode


def _act(client: Client, playing: dict[WorldCopy, Episode]) -> None:
    if playing:
        observations = [station.observation for station in playing]
        rewards = [station.reward for station in playing]
        actions = client.act(list(playing.values()), observations, rewards)
        for station, action in zip(playing, actions, strict=True):
            station.act(action)


def _end(episode: Episode, station: WorldCopy) -> None:
    episode.end(
        station.observation, station.reward, terminated=station.terminated, stats=station.stats()
    )
    station.motors.release()
