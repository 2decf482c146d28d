"""Signs of life: only work with no output, no CPU time and no changed file looks stalled."""

import time

import anyio
import pytest

from dwp_transports.runner.util import activity
from tests.support.hosts import launch, pid_in
from tests.support.tools import until

BUSY = "env -i sh -c 'while :; do :; done'"
POLLER = "until [ -e never ]; do sleep 0.1; done"


@pytest.mark.anyio
async def test_any_one_sign_shows_life_and_a_sleeper_shows_none(host, repo, tmp_path):
    scripts = {
        "sleeper": "sleep 600",
        "poller": POLLER,
        "busy": BUSY,
        "writer": "mkdir -p a/b; while sleep 0.5; do echo more >> a/b/file; done",
        "talker": "while sleep 0.5; do echo more >&2; done",
    }
    for name, script in scripts.items():
        await host.start(launch(repo, f"echo $$ > '{tmp_path}/{name}'; {script}", name))
    for name in scripts:
        await pid_in(tmp_path / name)
    settled = time.time() + 1

    with anyio.fail_after(60):
        while True:
            latest = {name: (await host.status(name)).last_activity for name in scripts}
            if all(latest[name] > settled for name in ("busy", "writer", "talker")):
                break
            await anyio.sleep(0.1)

    assert max(latest["sleeper"], latest["poller"]) < settled


def test_a_change_beyond_one_walk_is_found_and_links_are_not_followed(tmp_path):
    deep = tmp_path / "tree/a/b/c/d/e/f"
    deep.mkdir(parents=True)
    (deep / "file").touch()
    (deep / "out").symlink_to(tmp_path)
    sampler = activity.ActivitySampler(tmp_path / "tree")
    made = max(each.lstat().st_ctime for each in (deep, deep / "out"))  # The clock may tick between the two.

    until(lambda: (tmp_path / "outside").touch() or (tmp_path / "outside").stat().st_ctime > made)
    assert max(sampler.latest(0, 3) for _ in range(20)) == made

    assert until(lambda: (deep / "file").touch() or sampler.latest(0, 3) > made)
