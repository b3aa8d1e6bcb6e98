"""Where clients meet whoever acts on them. It knows neither gRPC nor Ray.

The gateway calls `greet`, `receive`, `suspend` and `dismiss`. One consumer, a sampler or the env
adapters, calls `attach`, and then `take`, `answer`, `grant`, `abort` and `send` while it holds
`lock`.
"""

import itertools
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bridge_client.errors import InvalidData
from bridge_client.wire import VERSION, messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns
from bridge_client.wire.limits import INT32_MAX, Limits
from bridge_client.wire.values import encode_json
from bridge_server.hub.admission import Full, Unready, Unsuited, read_hello
from bridge_server.hub.client import Answer, ConnectedClient, Deliver, Vet, plain_text
from bridge_server.hub.decoding import BoundsWatch, column_order
from bridge_server.hub.inbox import Inbox
from bridge_server.hub.lanes import Arrival, Block, Episode, Lane, Offer, Tap
from bridge_server.hub.monitor import Monitor
from bridge_server.hub.step_check import CheckedStep

_CLIENT_OF = operator.attrgetter("episode.client")


class Hub(Monitor):
    def __init__(self, limits: Limits = Limits()) -> None:  # noqa: B008
        super().__init__()
        self.limits = limits
        self.watch = BoundsWatch()
        self.attached = False
        self.driven = False
        # The run's spaces, with sorted keys. The first accepted hello fixes them.
        self.declaration: Declaration | None = None
        # If set, `pump` calls it on the gateway's thread, which spares each step a thread switch.
        self.on_arrivals: Callable[[], None] | None = None
        # May give the actions for a Step that has only been checked. They are sent at once, and
        # `on_arrivals` must then take the Step in and answer it alike.
        self.foresee: Callable[[Arrival], list[tuple[list[Lane], Columns]]] | None = None
        # Likewise for the very next Step, which it checks. Whatever happens first withdraws it.
        self.expect: Callable[[messages.Step], tuple[messages.Reply, Block] | None] | None = None
        self.vet: Vet | None = None
        # Fills in a local client's Reply, or raises Unsuited.
        self.brief: Callable[[ConnectedClient, messages.Reply], None] | None = None
        # Takes a new client's id, and gives another address for it to dial, or None to keep it.
        self.redirect: Callable[[str], str | None] | None = None
        self.taps: list[Tap] = []
        self.clients: dict[str, ConnectedClient] = {}
        self.steps_received = 0  # Messages, by which the launcher knows that a simulator works.
        self._admit: Callable[[Declaration], None] | None = None
        self._seeds: np.random.Generator | None = None
        self._run_options: Mapping[str, Any] = {}
        self._task: Mapping[str, Any] = {}
        self._options = "{}"
        self._inbox, self._real_time_inbox = Inbox(), Inbox()
        self._answered: set[ConnectedClient] = set()

    def attach(
        self,
        *,
        driven: bool = False,
        declaration: Declaration | None = None,
        admit: Callable[[Declaration], None] | None = None,
        seed: Sequence[int] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """Lets clients in. Those of an earlier consumer reconnect, and start over.

        `admit` sees the first declaration, and raises Unsuited to refuse it.
        """
        with self.lock:
            for client in self.clients.values():
                client.gone, client.stream = True, None
                if client.deliver is not None:
                    client.deliver(None)
            self.clients.clear()
            self._inbox, self._real_time_inbox = Inbox(), Inbox()
            self._answered.clear()
            self.on_arrivals = self.foresee = self.expect = self.vet = self.brief = None
            self.driven, self.declaration, self._admit = driven, declaration, admit
            self._seeds = None if seed is None else np.random.default_rng(seed)
            self._task = {}
            self.set_options(options or {})
            self.attached = True

    def set_options(self, options: Mapping[str, Any]) -> None:
        """Sets what simulators receive at the start of their next episodes."""
        self._run_options = options
        self.set_task(self._task)

    def set_task(self, task: Mapping[str, Any]) -> None:
        """Lays an algorithm's own options over the run's."""
        self._task, self.expect = task, None
        self._options = encode_json({**self._run_options, **task}, "options") or "{}"

    def greet(
        self, hello: messages.Hello, stream: object
    ) -> tuple[ConnectedClient | None, messages.Welcome]:
        """The client is None if it is redirected."""
        declaration = read_hello(hello, self.limits)
        with self.lock:
            if self.driven and (hello.local_inference or hello.action_deadline_s):
                raise Unsuited(
                    "This server is an env adapter, whose trainer chooses every action at its own "
                    "pace. Local inference and deadlines need bridge-server."
                )
            self._check_suits(declaration.canonical())
            known = self.clients.get(hello.client_id)
            if known is not None and known.codec.order != column_order(declaration):
                self.dismiss(known)  # Its columns would be read in the former order.
            resumed = hello.client_id in self.clients
            if not resumed:
                can_follow = hello.version.minor >= 1
                if self.redirect and can_follow and (address := self.redirect(hello.client_id)):
                    return None, messages.Welcome(version=VERSION, redirect=address)
                self._add_client(ConnectedClient(hello, declaration, self.limits, self.watch))
            client = self.clients[hello.client_id]
            client.stream, self.expect = stream, None
            self.lock.notify_all()
            return client, messages.Welcome(
                version=VERSION,
                resumed=resumed,
                driven=self.driven,
                seed=None if client.seed is None else messages.Seed(value=client.seed),
                options=client.options,
                max_message_bytes=min(self.limits.message_bytes, INT32_MAX),
                max_open_episodes=min(self.limits.open_episodes, INT32_MAX),
            )

    def receive(
        self, client: ConnectedClient, stream: object, step: messages.Step, deliver: Deliver
    ) -> None:
        """Takes a Step. `deliver` gets its Reply, now or later, on any thread."""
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
                    self._apply(client, step, deliver)
                    self.steps_received += 1
                except InvalidData as error:
                    client.last_error = plain_text(str(error), 300)
                    deliver(messages.Reply(sequence=step.sequence, refusal=str(error)))

    def suspend(self, client: ConnectedClient, stream: object) -> bool:
        """Notes that a stream has ended, and returns whether its client may still come back."""
        with self.lock:
            if client.stream is not stream:
                return False
            client.stream = None
            if self.driven or not client.sequence:
                # An env adapter's step() is waiting, and has no way to wait for a return.
                self.dismiss(client)
                return False
            if client.episodes and len(client.arrivals) < 3:
                self._enqueue(Arrival(client, suspended=list(client.episodes.values())))
            return True

    def dismiss(self, client: ConnectedClient) -> None:
        """Forgets a client, and abandons its episodes."""
        with self.lock:
            if client.gone:
                return
            client.gone, client.stream = True, None
            del self.clients[client.id]
            arrival = Arrival(client, ended=list(client.episodes.values()))
            for episode in arrival.ended:
                arrival.dropped += client.close_episode(episode, abandoned=True)
            client.offers.clear()
            if arrival.ended:
                self._enqueue(arrival)
            self.lock.notify_all()

    def pump(self) -> None:
        """Tells the consumer that something has arrived."""
        with self.lock:
            if self.on_arrivals is None:
                self.lock.notify_all()
            else:
                self.on_arrivals()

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
        for tap in self.taps:
            tap.answered(lanes, actions)
        start = 0
        for client, group in itertools.groupby(lanes, _CLIENT_OF):
            theirs = list(group)
            rows = slice(start, start + len(theirs))
            start = rows.stop
            if client.gone:
                continue
            for lane in theirs:
                lane.waiting, lane.episode.acted = False, True
            client.unanswered -= len(theirs)
            if client.deliver is not _sent_already:
                client.codec.encode_actions(client.outbox, theirs, actions, rows)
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
        while self._answered:
            client = self._answered.pop()
            # A client that asks for nothing may run one Step ahead of the consumer, unless its
            # Reply stands for "the server can act".
            lead = 0 if client.local or client.real_time else 1
            if (not client.unanswered and len(client.arrivals) <= lead) or (
                self.driven and client.partial and client.outbox.ListFields()
            ):
                self._reply(client)

    def simulators(self) -> list[dict[str, Any]]:
        """The connected clients, for the status."""
        with self.lock:
            return [
                client.describe() for client in self.clients.values() if client.stream is not None
            ]

    def _check_suits(self, declaration: Declaration) -> None:
        if self.declaration is None:
            if self._admit is not None:
                self._admit(declaration)
            self.declaration = declaration
        elif found := self.declaration.difference(declaration):
            raise Unsuited(f"Its spaces differ from those of this run. {found}.")

    def _add_client(self, client: ConnectedClient) -> None:
        # A last Step is answered at once, so clients that come and go are held back here.
        if (unread := len(self._inbox) + len(self._real_time_inbox)) >= 2 * self.limits.clients:
            raise Unready(f"the server has yet to take in the steps of {unread:,} clients")
        if len(self.clients) >= self.limits.clients:
            absent = next((other for other in self.clients.values() if other.stream is None), None)
            if absent is None:
                raise Full(
                    f"It would be client {len(self.clients) + 1:,}, and the limit is "
                    f"{self.limits.clients:,}. Raise the server's --max-clients."
                )
            self.dismiss(absent)
        client.options = self._options
        if self._seeds is not None:
            # Room is left above for the episodes' own numbers, within a signed 32-bit seed.
            client.seed = int(self._seeds.integers(2**30))
        self.clients[client.id] = client

    def _apply(self, client: ConnectedClient, step: messages.Step, deliver: Deliver) -> None:
        if step.sequence <= client.sequence or client.deliver is not None:
            raise InvalidData(
                f"sequence: expected a number above {client.sequence}, after that Step's Reply; "
                f"got {step.sequence}."
            )
        expect, self.expect, early, last = self.expect, None, None, False
        if expect is not None and (expected := expect(step)) is not None:
            early, block = expected
            deliver(early)
            checked = CheckedStep(client, step, self.driven, block)
        else:
            checked, last = client.check(step, self.driven, self.vet), step.last
            alone = len(self.clients) == 1 and not last
            if alone and (early := self._early_reply(checked.arrival)) is not None:
                early.sequence = step.sequence
                deliver(early)
        if early is not None:
            client.outbox, deliver = early, _sent_already
        self._enqueue(client.apply(step, checked))
        client.sequence, client.partial, client.deliver = step.sequence, step.partial, deliver
        if client.local:
            client.held_version = step.policy_version
        if last:
            self.dismiss(client)
            self._reply(client)
        elif deliver is _sent_already:
            self.pump()
            if client.deliver is not None:
                # The consumer has failed. The client must not be told that it is out of turn.
                self.dismiss(client)
        elif not client.unanswered or self.driven:
            self._answered.add(client)
            self.send()

    def _early_reply(self, arrival: Arrival) -> messages.Reply | None:
        """A client that has the server to itself can go on while its Step is still booked."""
        client = arrival.client
        if self.foresee is None or self._inbox or self._real_time_inbox:
            return None
        if client.local or client.real_time or client.carries or client.options != self._options:
            return None
        if not (answers := self.foresee(arrival)):
            return None
        reply = messages.Reply()
        for lanes, actions in answers:
            client.codec.encode_actions(reply, lanes, actions)
        return reply

    def _enqueue(self, arrival: Arrival) -> None:
        client, self.expect = arrival.client, None
        news = arrival.blocks or arrival.started or arrival.ended or arrival.offers
        if news or arrival.suspended or client.local or client.real_time:
            (self._real_time_inbox if client.real_time else self._inbox).put(arrival)

    def _hand_over(self, arrivals: list[Arrival]) -> list[Arrival]:
        for arrival in arrivals:
            self._answered.add(arrival.client)
            for tap in self.taps:
                tap.arrived(arrival)
        return arrivals

    def _reply(self, client: ConnectedClient) -> None:
        if client.deliver is None:
            return
        if client.local and not client.gone and self.brief is not None:
            try:
                self.brief(client, client.outbox)
            except Unsuited as error:
                deliver, client.deliver = client.deliver, None
                self.dismiss(client)
                return deliver(error)
        reply, client.outbox = client.outbox, messages.Reply()
        reply.sequence = client.sequence
        if client.options != self._options:
            reply.options = client.options = self._options
        deliver, client.deliver, client.last_reply = client.deliver, None, reply
        client.note_reply()
        deliver(reply)


def _sent_already(_: Answer) -> None:
    pass
