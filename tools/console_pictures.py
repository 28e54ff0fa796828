"""Takes a picture of each page of the console: `python -m tools.console_pictures DIR`.

The runs that they show are real. Only the model is scripted, and the spending of earlier days is made up.
"""

import sys
from datetime import date, timedelta

from tests.harness import repair
from tests.harness.browser import open_console
from tests.harness.script import Hold, call, shell
from tools.scratch import scratch_world

SCREENS = {
    "light": {"viewport": {"width": 1100, "height": 860}},
    "dark": {"viewport": {"width": 1100, "height": 860}, "color_scheme": "dark"},
    "phone": {"viewport": {"width": 390, "height": 800}},
}
# The pages are visited in this order, each by the text of a link on the page before it.
LINKS = {
    "home": "Home",
    "session": repair.PROMPT,
    "timeline": "Timeline",
    "sessions": "Sessions",
    "schedules": "Schedules",
    "spending": "Spending",
    "health": "Health",
}


def make_history(world):
    """Leaves a finished run, one that waits for an approval, one that is running, a schedule, and some spending."""
    world.work = world.work.rename(world.root / "shop")
    world.configure(tables="context_window = 20_000\nprice = {input = 300, output = 1500}")
    repair.prepare(world)
    world.model.replies[0] = [*repair.REPLIES[0], call("plan", steps=["Find the cause", "Fix it"], done=2)]
    world.synapse("run", repair.PROMPT)
    world.model.script(shell("npm publish", outside_reason="publishing needs your npm login"))
    world.synapse("run", "--detach", "publish version 2.1")
    world.model.script(Hold())
    world.synapse("run", "--detach", "--worktree", "move the orders to SQLite")
    world.synapse("schedule", "add", "0 3 * * *", "update the dependencies", "--worktree")
    for days_ago in range(1, 20):
        day = (date.today() - timedelta(days_ago)).isoformat()
        uneven_cost_usd = days_ago * 7 % 11 / 20
        world.sql("INSERT INTO spending SELECT id, ?, 'openai:scripted', 90000, ? FROM projects", day, uneven_cost_usd)


def main():
    folder = sys.argv[1]
    with scratch_world() as world, world.daemon_process(cwd=world.root):
        make_history(world)
        for screen, options in SCREENS.items():
            with open_console(world, **options) as page:
                for name, link in LINKS.items():
                    page.get_by_role("link", name=link).first.click()
                    page.wait_for_timeout(700)
                    page.screenshot(path=f"{folder}/{name}-{screen}.png")


if __name__ == "__main__":
    main()
