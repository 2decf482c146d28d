"""What every `EventFeed` promises. To test another implementation, add it to `FEEDS`."""

import math

import anyio
import pytest

from dwp.supervisor.feed import MemoryFeed, Subject

pytestmark = pytest.mark.anyio

ROOM = 4
A, B, HOST = Subject("plan", "/a"), Subject("journal", "/b"), Subject("host", name="far")


def in_memory():
    feed = MemoryFeed(max_subjects=ROOM)
    return feed, feed.publish


# Each makes a feed that remembers ROOM subjects, and a function that gives a subject a value.
FEEDS = [in_memory]


@pytest.fixture(params=FEEDS)
def make(request):
    return request.param


async def now(feed):
    return (await feed.read(None, wait_s=0)).cursor


async def test_each_changed_subject_is_told_once_in_order_and_to_every_reader(make):
    feed, change = make()
    start = await now(feed)
    for value, subject in enumerate([A, B, HOST, A]):
        change(subject, value)
    news = await feed.read(start, wait_s=math.inf)
    assert (news.changes, news.missed) == ([B, HOST, A], False)
    assert await feed.read(start, wait_s=0) == news
    assert await feed.read(news.cursor, wait_s=0) == (news.cursor, [], False)


async def test_a_reader_sleeps_through_repeats_and_other_plans_and_wakes_at_its_news(make):
    feed, change = make()
    change(A, "same")
    start, answers = await now(feed), []

    async def read():
        answers.append(await feed.read(start, wait_s=math.inf, plan="/a"))

    async with anyio.create_task_group() as group:
        group.start_soon(read)
        group.start_soon(read)
        for subject in A, B:
            await anyio.wait_all_tasks_blocked()
            change(subject, "same")
        await anyio.wait_all_tasks_blocked()
        assert not answers
        change(HOST, "lost")
    assert [each.changes for each in answers] == [[HOST], [HOST]]


async def test_only_a_reader_that_lacks_a_forgotten_change_has_missed_something(make):
    feed, change = make()
    before = await now(feed)
    change(A, 0)
    after = await now(feed)
    for value in range(100):
        change(B, value)
    assert (await feed.read(before, wait_s=0)).changes == [A, B]
    others = [Subject("heartbeat", "/a", f"run-{number}") for number in range(ROOM - 1)]
    for subject in others:
        change(subject, 0)
    assert await feed.read(before, wait_s=math.inf) == (await now(feed), [], True)
    assert await feed.read(after, wait_s=0) == (await now(feed), [B, *others], False)


async def test_a_cursor_that_the_feed_never_gave_is_answered_at_once_as_missed(make):
    (feed, _), (earlier, _) = make(), make()
    good = await now(feed)
    for cursor in None, "", ":", "nonsense", f"{good}9", f"{good}²", await now(earlier):
        assert await feed.read(cursor, wait_s=math.inf) == (good, [], True)
