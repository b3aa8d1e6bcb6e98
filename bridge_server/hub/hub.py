"""Where clients meet whoever acts on them. It knows neither gRPC nor Ray.

The gateway calls `greet`, `receive`, `pump` and `suspend`. One Consumer calls `attach`, and then
`take`, `answer`, `grant`, `abort` and `send` while it holds `lock`. Nobody else takes that lock.
"""

import itertools
import logging
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from bridge_client.errors import InvalidData
from bridge_client.wire import VERSION, messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns
from bridge_client.wire.limits import INT32_MAX, Limits
from bridge_client.wire.spaces import difference
from bridge_client.wire.values import encode_json
from bridge_server.hub.admission import Full, Unready, Unsuited, read_hello
from bridge_server.hub.arrival import Arrival, Inbox
from bridge_server.hub.booking import book
from bridge_server.hub.client import ConnectedClient, Deliver, Episode, Lane, Offer
from bridge_server.hub.consumer import Consumer, Tap
from bridge_server.hub.decoding import BoundsWatch, Codec, column_order
from bridge_server.hub.departures import Departures
from bridge_server.hub.early_answer import EarlyAnswer
from bridge_server.hub.monitor import Monitor
from bridge_server.hub.step_check import CheckedStep

logger = logging.getLogger(__name__)

_CLIENT_OF = operator.attrgetter("episode.client")


class Hub(Monitor):
    def __init__(self, limits: Limits = Limits()) -> None:  # noqa: B008
        super().__init__()
        self.limits = limits
        self.watch = BoundsWatch()
        self.attached = False
        # The run's spaces, with sorted keys. The first accepted hello fixes them.
        self.declaration: Declaration | None = None
        # Whether the first client to bring signals or a period that the run lacks fixes those.
        self.adopts_signals = True
        self.clients: dict[str, ConnectedClient] = {}
        # Since when the link of each client that may still come back has been cut.
        self.absent: dict[ConnectedClient, float] = {}
        self.departures = Departures()
        self.steps_received = 0  # Messages, by which the launcher knows that a simulator works.
        # The gateway's block for Replies that are due together.
        self.sending: Callable[[], AbstractContextManager[None]] = nullcontext
        self._consumer = Consumer()
        self._taps: list[Tap] = []
        self._early: dict[ConnectedClient, EarlyAnswer] = {}
        self._codecs: dict[ConnectedClient, Codec] = {}
        self._seeds: np.random.Generator | None = None
        self._run_options: Mapping[str, Any] = {}
        self._task: Mapping[str, Any] = {}
        self._options = "{}"
        self._inbox, self._real_time_inbox = Inbox(), Inbox()
        self._answered: set[ConnectedClient] = set()

    def attach(
        self,
        consumer: Consumer,
        *,
        declaration: Declaration | None = None,
        seed: Sequence[int] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """Lets clients in. Those of an earlier consumer reconnect, and start over."""
        with self.lock:
            for client in list(self.clients.values()):
                self._forget(client)
                if client.deliver is not None:
                    client.deliver(None)
            self._inbox, self._real_time_inbox = Inbox(), Inbox()
            self._answered.clear()
            self._consumer, self.declaration = consumer, None
            self._seeds = None if seed is None else np.random.default_rng(seed)
            self._task = {}
            self.set_options(options or {})
            if declaration is not None:
                self.declare(declaration)
            self.attached = True

    def declare(self, declaration: Declaration) -> None:
        """Fixes the run's spaces, or holds these to them. It raises Unsuited."""
        with self.lock:
            if self.declaration is None:
                self._consumer.admit(declaration)
                self.declaration = declaration
                return
            if not self._consumer.needs_states():
                declaration = replace(declaration, state_space=self.declaration.state_space)
            if found := self.declaration.signal_difference(declaration):
                raise Unsuited(f"Its signals differ from those of this run. {found}.")
            elif found := self.declaration.difference(declaration):
                raise Unsuited(f"Its spaces differ from those of this run. {found}.")
            elif self.adopts_signals:
                self.declaration = self.declaration.completed_by(declaration)

    def add_tap(self, tap: Tap) -> None:
        with self.lock:
            self._taps.append(tap)

    def remove_tap(self, tap: Tap) -> None:
        """Shows it the arrivals that the consumer has not taken yet."""
        with self.lock:
            self._taps.remove(tap)
            for arrival in self.unread():
                tap.arrived(arrival)

    def set_options(self, options: Mapping[str, Any]) -> None:
        """Sets what simulators receive at the start of their next episodes."""
        self._run_options = options
        self.set_task(self._task)

    def set_task(self, task: Mapping[str, Any]) -> None:
        """Lays an algorithm's own options over the run's."""
        self._task = task
        self._options = encode_json({**self._run_options, **task}, "options") or "{}"

    def greet(
        self, hello: messages.Hello, stream: object
    ) -> tuple[ConnectedClient | None, messages.Welcome]:
        """The client is None if it is redirected."""
        declaration = read_hello(hello, self.limits)
        with self.lock:
            consumer = self._consumer
            if consumer.driven and (hello.local_inference or hello.action_deadline_s):
                raise Unsuited(
                    "bridge-server evaluate chooses every action itself. Leave out local inference "
                    "and deadlines (--inference-mode, --action-deadline)."
                    if consumer.evaluates
                    else "This server is an env adapter, whose trainer chooses every action at its "
                    "own pace. Local inference and deadlines need bridge-server."
                )
            self.declare(declaration.canonical())
            known = self.clients.get(hello.client_id)
            if known is not None and self._codecs[known].order != column_order(declaration):
                self.dismiss(known)  # Its columns would be read in the former order.
            resumed = hello.client_id in self.clients
            if not resumed:
                if address := consumer.redirect(hello.client_id):
                    return None, messages.Welcome(version=VERSION, redirect=address)
                self._add_client(hello, declaration)
            client = self.clients[hello.client_id]
            client.stream = stream
            self.absent.pop(client, None)
            self.lock.notify_all()
            return client, messages.Welcome(
                version=VERSION,
                resumed=resumed,
                driven=consumer.driven,
                evaluates=consumer.evaluates,
                seed=None if client.seed is None else messages.Seed(value=client.seed),
                options=client.options,
                max_message_bytes=min(self.limits.message_bytes, INT32_MAX),
                max_open_episodes=min(self.limits.open_episodes, INT32_MAX),
            )

    def receive(
        self, client: ConnectedClient, stream: object, step: messages.Step, deliver: Deliver
    ) -> bool:
        """Takes a Step, and returns whether a `pump` is due.

        `deliver` gets its Reply, now or later, on any thread.
        """
        with self.lock:
            client.heard_at = time.monotonic()
            if client.stream is not stream:
                deliver(None)
            elif step.sequence and step.sequence == client.sequence:
                if client.deliver is None:
                    deliver(client.last_reply)
                else:
                    client.deliver = deliver
            else:
                try:
                    answered = self._take_step(client, step, deliver)
                except InvalidData as error:
                    client.note_error(str(error))
                    deliver(messages.Reply(sequence=step.sequence, refusal=str(error)))
                else:
                    self.steps_received += 1
                    return not answered
            return True

    def pump(self) -> None:
        """Tells the consumer that something has arrived."""
        with self.lock:
            self._consumer.serve()

    def suspend(self, client: ConnectedClient, stream: object) -> None:
        """Notes that a stream has ended. Its client may come back on another."""
        with self.lock:
            if client.stream is not stream:
                return
            client.stream = None
            if self._consumer.driven or not client.sequence:
                # An env adapter's step() is waiting, and has no way to wait for a return.
                return self.dismiss(client)
            self.absent[client] = time.monotonic()
            if client.episodes and client.unread < 3:
                self._enqueue(Arrival(client, suspended=list(client.episodes.values())))

    def dismiss_absent(self, longer_than_s: float) -> None:
        with self.lock:
            for client, since in list(self.absent.items()):
                if since < time.monotonic() - longer_than_s:
                    self.dismiss(client)
                    self.pump()

    def dismiss(self, client: ConnectedClient) -> None:
        """Forgets a client, and abandons its episodes."""
        with self.lock:
            if client.gone:
                return
            self._forget(client)
            arrival = Arrival(client, ended=list(client.episodes.values()))
            for episode in arrival.ended:
                arrival.dropped += client.close_episode(episode, abandoned=True)
            client.offers.clear()
            if arrival.ended:
                self._enqueue(arrival)
            self.lock.notify_all()

    def take(self, wanted: Callable[[ConnectedClient], bool] | None = None) -> list[Arrival]:
        """Returns the oldest arrival of each client that is wanted, or that has a deadline."""
        return self._hand_over(self._real_time_inbox.take() + self._inbox.take(wanted))

    def take_real_time(self) -> list[Arrival]:
        """Returns the oldest arrival of each client that has a deadline."""
        return self._hand_over(self._real_time_inbox.take())

    def unread(self) -> list[Arrival]:
        """The arrivals that have not been taken."""
        return self._real_time_inbox.peek() + self._inbox.peek()

    def answer(self, lanes: Sequence[Lane], actions: Columns) -> None:
        """Gives lanes of one role their actions: a row each, in the dtypes of the action space."""
        for tap in self._taps:
            tap.answered(lanes, actions)
        start = 0
        for client, group in itertools.groupby(lanes, _CLIENT_OF):
            theirs = list(group)
            rows = slice(start, start + len(theirs))
            start = rows.stop
            if client.gone:
                continue
            client.note_answered(theirs)
            self._codecs[client].encode_actions(client.outbox, theirs, actions, rows)
            self._answered.add(client)

    def grant(self, offer: Offer, seed: int | None, options: Mapping[str, Any] | None) -> None:
        """Lets an offered episode start. It then arrives under the number `offer.episode`."""
        grant = messages.Grant(
            episode=offer.episode,
            seed=None if seed is None else messages.Seed(value=seed),
            options=encode_json(options, "options"),
        )
        client = offer.client
        if client.offers.pop(offer.episode, None):
            client.unanswered -= 1
            client.outbox.grants.append(grant)
            self._answered.add(client)

    def abort(self, episode: Episode) -> None:
        """Closes an episode that is waiting for an action. Nothing more of it arrives."""
        client = episode.client
        if client.episodes.get(episode.number) is episode:
            client.close_episode(episode, abandoned=True)
            client.outbox.aborted.append(episode.number)
            self._answered.add(client)

    def send(self) -> None:
        """Sends each Reply that is due."""
        with self.sending():
            for client in [client for client in self._answered if not client.local]:
                self._reply_if_due(client)
        while self._answered:  # These may need a policy's file, for which no action is to wait.
            self._reply_if_due(self._answered.pop())

    def send_policies(self) -> None:
        """Sends the Replies for which the consumer's policy was not ready."""
        with self.lock:
            self._answered.update(client for client in self.clients.values() if client.local)
            self.send()

    def describe_clients(self) -> list[dict[str, Any]]:
        """The connected clients, for the status."""
        with self.lock:
            return [
                client.describe() for client in self.clients.values() if client.stream is not None
            ]

    def discount_episodes(self) -> None:
        """Keeps the returns of the episodes under way out of the metrics."""
        with self.lock:
            for client in self.clients.values():
                for episode in client.episodes.values():
                    episode.whole = False

    def _add_client(self, hello: messages.Hello, declaration: Declaration) -> None:
        # A last Step is answered at once, so clients that come and go are held back here.
        unread = len(self._inbox.queues) + len(self._real_time_inbox.queues)
        if unread >= 2 * self.limits.clients:
            raise Unready(f"the server has yet to take in the steps of {unread:,} clients")
        if len(self.clients) >= self.limits.clients:
            absent = next((other for other in self.clients.values() if other.stream is None), None)
            if absent is None:
                raise Full(
                    f"It would be client {len(self.clients) + 1:,}, and the limit is "
                    f"{self.limits.clients:,}. Raise the server's --max-clients."
                )
            self.dismiss(absent)
        client = ConnectedClient(hello, declaration)
        client.options = self._options
        if declaration.state_space is not None and self.declaration is not None:
            spaces = self.declaration.state_space, declaration.canonical().state_space
            client.other_state = bool(difference("state_space", *spaces))
        if client.other_state:
            logger.info('The state of "%s" is left out, as this run began without it.', client.name)
        if self._seeds is not None:
            # Room is left above for the episodes' own numbers, and for the seeds of `evaluate`.
            client.seed = int(self._seeds.integers(2**30))
        self.clients[client.id] = client
        self._codecs[client] = Codec(declaration, self.watch, client.real_time)
        self._early[client] = EarlyAnswer(client, self._codecs[client], self._taps)

    def _forget(self, client: ConnectedClient) -> None:
        client.gone, client.stream = True, None
        del self.clients[client.id], self._codecs[client], self._early[client]
        self.absent.pop(client, None)

    def _take_step(self, client: ConnectedClient, step: messages.Step, deliver: Deliver) -> bool:
        """Returns whether it has been answered early."""
        early = self._early[client] if self._is_alone(client) else None
        if early and early.send_expected(step, deliver):
            return True
        if step.error:
            client.note_error(step.error)
        arrival = self._check(client, step)
        plain = not (step.last or client.carries)
        if early and plain and (decision := self._consumer.decide_early(arrival)):
            early.send(step, arrival, decision, deliver)
            return True
        book(step, arrival)
        client.deliver = deliver
        self._enqueue(arrival)
        if step.last:
            self.dismiss(client)
            self._reply(client)
        elif not client.unanswered or self._consumer.driven:
            self._answered.add(client)
            self.send()
        return False

    def _check(self, client: ConnectedClient, step: messages.Step) -> Arrival:
        if step.sequence <= client.sequence or client.deliver is not None:
            raise InvalidData(
                f"sequence: expected a number above {client.sequence}, after that Step's Reply; "
                f"got {step.sequence}."
            )
        codec, consumer = self._codecs[client], self._consumer
        try:
            arrival = CheckedStep(step, client, codec, self.limits, consumer.driven).arrival
            if client.other_state:
                arrival.states, arrival.later_states = {}, {}
            consumer.check_step(arrival)
        except InvalidData:
            codec.settle(accepted=False)
            raise
        arrival.large = codec.settle(accepted=True)
        client.carries |= bool(arrival.carried)
        return arrival

    def _is_alone(self, client: ConnectedClient) -> bool:
        """Whether nobody else waits, and its Reply needs nothing but actions."""
        return len(self.clients) == 1 and not (
            self._inbox.queues
            or self._real_time_inbox.queues
            or client.local
            or client.real_time
            or client.options != self._options
        )

    def _enqueue(self, arrival: Arrival) -> None:
        client = arrival.client
        news = arrival.blocks or arrival.started or arrival.ended or arrival.offers
        if news or arrival.suspended or client.local or client.real_time:
            (self._real_time_inbox if client.real_time else self._inbox).put(arrival)

    def _hand_over(self, arrivals: list[Arrival]) -> list[Arrival]:
        for arrival in arrivals:
            self._answered.add(arrival.client)
            for tap in self._taps:
                tap.arrived(arrival)
        return arrivals

    def _reply_if_due(self, client: ConnectedClient) -> None:
        self._answered.discard(client)
        # A client that asks for nothing may run one Step ahead of the consumer, unless its
        # Reply stands for "the server can act".
        lead = 0 if client.local or client.real_time else 1
        if (not client.unanswered and client.unread <= lead) or (
            self._consumer.driven and client.partial and client.outbox.ListFields()
        ):
            self._reply(client)

    def _reply(self, client: ConnectedClient) -> None:
        if (deliver := client.deliver) is None:
            return
        if client.local and not client.gone:
            try:
                self._consumer.add_policy(client, client.outbox)
            except Unsuited as error:
                client.deliver = None
                self.dismiss(client)
                return deliver(error)
            except Unready:
                return None
        reply, client.outbox = client.outbox, messages.Reply()
        reply.sequence = client.sequence
        if client.options != self._options:
            reply.options = client.options = self._options
        client.note_reply(reply)
        deliver(reply)
