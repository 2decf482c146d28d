"""The merge train of one branch: candidates are gated at once, each on top of those ahead of it.

The train only guesses which tree will be the tip. A landing checks that for itself, so a wrong guess
costs a gate's time and nothing else.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio


class Car:
    """One candidate's place. Until it is coupled or uncoupled, nobody boards behind it."""

    def __init__(self, train: "Train", base: str | None) -> None:
        self.base = base
        """The commit to build on, or None for the branch's tip."""
        self.commit: str | None = None
        self.is_loading = True
        self.ride = anyio.CancelScope()
        self._train = train

    def couple(self, commit: str) -> None:
        """Let others build on `commit`."""
        if self.ride.cancel_called:
            return
        self.commit, self.is_loading = commit, False
        self._train.announce()

    def uncouple(self) -> None:
        """Its commit will not land, so whatever was built on it is void."""
        if self.commit:
            self._train.derail_behind(self)
        self.commit, self.is_loading = None, False
        self._train.announce()

    async def reach_the_front(self) -> None:
        """Return once all that it was built on has landed. If any of that does not, its ride is cancelled."""
        await self._train.until(lambda: not any(car.commit for car in self._train.ahead_of(self)))

    def arrive(self) -> None:
        """Its commit is on the branch, so those behind it stand."""
        self.commit = None


class Train:
    def __init__(self) -> None:
        self._cars: list[Car] = []
        self._platform = anyio.Lock()  # It serves its waiters in order.
        self._changed = anyio.Event()

    @asynccontextmanager
    async def board(self, *, gate_slots: int) -> AsyncIterator[Car]:
        """The block is cancelled, without an error, if a car that it was built on does not land."""

        def has_room() -> bool:
            # One more than can be gated, so that the next is built meanwhile.
            coupled = sum(car.commit is not None for car in self._cars)
            return coupled <= gate_slots and not any(car.is_loading for car in self._cars)

        async with self._platform:
            await self.until(has_room)
            car = Car(self, next((car.commit for car in reversed(self._cars) if car.commit), None))
            self._cars.append(car)
        try:
            with car.ride:
                yield car
        finally:
            car.uncouple()
            if car in self._cars:
                self._cars.remove(car)

    @asynccontextmanager
    async def halted(self) -> AsyncIterator[None]:
        """Meanwhile, nothing lands."""
        async with self._platform:
            await self.until(lambda: not self._cars)
            yield

    def ahead_of(self, car: Car) -> list[Car]:
        return self._cars[: self._cars.index(car)] if car in self._cars else []

    def derail_behind(self, car: Car) -> None:
        place = self._cars.index(car) + 1
        for behind in self._cars[place:]:
            behind.commit = None
            behind.ride.cancel()
        del self._cars[place:]

    def announce(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()
        await anyio.lowlevel.checkpoint_if_cancelled()
