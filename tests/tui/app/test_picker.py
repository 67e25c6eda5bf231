from pathlib import Path

from textual import events
from textual.app import App

from gpuplan_tui.app.screens.picker import Picker
from gpuplan_tui.present.look import Look
from piloting import SIZE, screen, shows


class Host(App):
    look = Look()
    chosen = "nothing yet"

    def __init__(self, start=".", *, files=True):
        super().__init__()
        self._picker = Picker("Open", start, lambda _: not files, files=files)

    def on_mount(self):
        self.push_screen(self._picker, lambda path: setattr(self, "chosen", path))


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(b"x" * 2048)


async def test_it_lists_what_can_be_read_and_moves_between_folders(tmp_path):
    touch("flows/wan t2v.json", "flows/flux.PNG", "a.gguf", "notes.txt", ".hidden.json")
    async with Host().run_test(size=SIZE) as pilot:
        await shows(pilot, "a.gguf")
        seen = screen(pilot.app)
        assert "2.00 KiB" in seen and "notes" not in seen and "hidden" not in seen
        await pilot.press("enter")
        await shows(pilot, "flux.PNG")
        await pilot.press("left")
        await shows(pilot, "▸ flows")
        await pilot.press(*"flows/")
        await shows(pilot, "flux.PNG")
        await pilot.press(*"zz")
        await shows(pilot, "No name here has that")
        await pilot.press("enter", "escape", *"t2 wa")
        await shows(pilot, "1 of 2")
        await pilot.press("enter")
        assert pilot.app.chosen == str(tmp_path / "flows" / "wan t2v.json")


async def test_a_large_folder_opens_on_the_current_file_and_measures_only_what_shows(tmp_path):
    for number in range(3000):
        Path(f"{number:05}.png").touch()
    async with Host("02500.png").run_test(size=SIZE) as pilot:
        await shows(pilot, "▸ 02500.png")
        await pilot.press("end", "up")
        await shows(pilot, "▸ 02998.png")
        assert len(pilot.app.screen._sizes) < 80
        pilot.app.post_message(events.Paste(f"'{tmp_path / '00007.png'}'"))
        await pilot.pause(0.1)
        assert pilot.app.chosen == str(tmp_path / "00007.png")


async def test_a_folder_can_be_chosen_and_one_that_has_gone_is_said(tmp_path):
    touch("models/vae/ae.sft")
    Path("gone").mkdir()
    async with Host(files=False).run_test(size=SIZE) as pilot:
        await shows(pilot, "gone")
        Path("gone").rmdir()
        await pilot.press("g", "enter")
        await shows(pilot, "cannot be read")
        await pilot.press("backspace")
        await shows(pilot, "models")
        await pilot.press("m", "enter")
        await shows(pilot, "vae")
        await pilot.press("enter")
        assert pilot.app.chosen == str(tmp_path / "models")


async def test_a_path_is_read_as_the_commands_read_it(tmp_path):
    touch("My AI/flows/wan (1).json")
    for typed in (r"My\ AI/flows/wan\ \(1\).json", r'"My AI\flows\wan (1).json"'):
        async with Host().run_test(size=SIZE) as pilot:
            await shows(pilot, "My AI")
            pilot.app.screen._filter.value = typed
            await shows(pilot, "No name here has that")
            await pilot.press("enter")
            assert pilot.app.chosen == str(tmp_path / "My AI" / "flows" / "wan (1).json")
