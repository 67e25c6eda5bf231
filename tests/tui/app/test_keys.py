"""The keys, across all tabs: their meanings, the footer and the manual."""

import re
from pathlib import Path

from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.registry import ORDER
from piloting import SIZE, screen, until

DOCS = Path(__file__).parents[3] / "docs"


def documented(page):
    keys = (DOCS / page).read_text("utf-8").partition("\n## Keys\n")[2]
    return set(re.findall(r"^\| `(.+?)` \| (.+) \|$", keys, re.MULTILINE))


async def footer_ends_with(pilot, words):
    seen = []  # the footer may be drawn anew, and be empty, by the time that `until` returns

    def ends():
        seen.append(screen(pilot.app).splitlines()[-1])
        return seen[-1].rstrip().endswith(words)

    await until(pilot, ends)
    return seen[-1]


async def test_each_page_has_its_tabs_keys_and_no_tab_takes_one_of_the_shells():
    async with Shell(demo=True).run_test(size=SIZE) as pilot:
        pilot.app.shared.job = None  # so that no plan is made
        for name in sorted(ORDER, key=lambda name: name == "estimate"):
            await pilot.app.action_show(name)
            sections = pilot.app.key_sections()
            everywhere = set(sections.pop("Everywhere"))
            own = {row for rows in sections.values() for row in rows}
            assert own == documented(f"tabs/{name}.md") and everywhere == documented("app.md")
            taken = {key for keys, _ in everywhere for key in keys.split()}
            assert not taken & {key for keys, _ in own for key in keys.split()}
            assert "? Help" in await footer_ends_with(pilot, "q Quit")


async def test_the_footer_gives_way_to_help_and_quit():
    async with Shell().run_test(size=(130, 30)) as pilot:
        assert "Y Command W Report" in await footer_ends_with(pilot, "q Quit")
        await pilot.resize_terminal(40, 24)
        assert "e Edit" in await footer_ends_with(pilot, "? Help q Quit")
