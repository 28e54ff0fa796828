"""Draws docs/pictures/chat.svg from a real chat on a pseudo-terminal. Only the model is scripted."""

from html import escape
from itertools import groupby
from pathlib import Path

from tests.harness import repair
from tests.harness.script import edit, read, shell
from tests.harness.terminal import on_terminal
from tools.scratch import scratch_world

PICTURE = Path(__file__).parent.parent / "docs/pictures/chat.svg"
COLUMNS = 92
CELL_WIDTH = 8.4
CELL_HEIGHT = 19
FONT_SIZE = 14
MARGIN = 20
COLOURS = {
    "default": "#d8dee9",
    "red": "#f47067",
    "green": "#7ec77b",
    "brown": "#e5b95c",
    "blue": "#6cb6ff",
    "magenta": "#dcbdfb",
    "cyan": "#63cfdc",
    "black": "#7d8795",
}
REPLIES = (
    read("prices.py"),
    edit("prices.py", "price - percent", "price * (100 - percent) / 100"),
    shell("python -B -m unittest"),
    "`discounted` took the percentage for an **amount**. It now scales the price, and the test passes:\n\n"
    "```python\nassert discounted(200, 10) == 180  # it was 190\n```",
    shell("git commit -qam 'Fix discounts' && git push", outside_reason="Pushing needs the network."),
)


def draw_screen(rows):
    width = round(COLUMNS * CELL_WIDTH) + 2 * MARGIN
    height = len(rows) * CELL_HEIGHT + 2 * MARGIN
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        f' font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="{FONT_SIZE}">',
        f'<rect width="{width}" height="{height}" rx="10" fill="#1b1f27"/>',
    ]
    for number, row in enumerate(rows):
        elements += draw_row(row, y=MARGIN + FONT_SIZE + number * CELL_HEIGHT)
    return "\n".join([*elements, "</svg>\n"])


def draw_row(row, y):
    """Yields one element for each stretch of cells that look alike."""
    column = 0
    for (colour, is_bold), cells in groupby(row, lambda cell: (cell.fg, cell.bold)):
        text = "".join(cell.data for cell in cells)
        x = MARGIN + column * CELL_WIDTH
        column += len(text)
        visible = text.rstrip()
        if not visible:
            continue
        fill = COLOURS[colour.removeprefix("bright")]
        weight = "bold" if is_bold else "normal"
        yield (
            f'<text x="{x:.1f}" y="{y}" textLength="{len(visible) * CELL_WIDTH:.1f}" fill="{fill}"'
            f' font-weight="{weight}" xml:space="preserve">{escape(visible)}</text>'
        )


def main():
    with scratch_world() as world:
        world.work = world.work.rename(world.home / "shop")
        world.configure(tables="context_window = 131072\nprice = {input = 3, output = 15}")
        world.model.window = 131072  # With a window, the model counts each request's tokens.
        for name, content in repair.FILES.items():
            world.write(name, content)
        world.commit()
        world.model.script(*REPLIES)
        with world.daemon_process(), on_terminal(world, rows=50, columns=COLUMNS) as chat:
            chat.see("scripted")
            chat.type(f"{repair.PROMPT}\r")
            chat.see("1 file changed", without="Esc cancels")
            chat.type("commit and push it\r")
            height = len(chat.see("y yes").split("\n"))
            PICTURE.write_text(draw_screen(chat.rows[:height]), encoding="utf-8")


if __name__ == "__main__":
    main()
