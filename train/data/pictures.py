"""Generated pictures that are no photos, with captions: charts, screens, pages, signs and drawings.

The base model knows such pictures. An adapter that sees only photos forgets them, and writes of people who
are not there. So a few of them are mixed into its training.

Each kind is a function from a source of randomness to a picture and its captions.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import cycle, islice, pairwise
from pathlib import Path
from random import Random
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont, ImageOps

Picture = tuple[Image.Image, list[str]]  # with its captions
TrainingPhotos = Sequence[Callable[[], tuple[Image.Image, str]]]  # each gives a photo and a caption's words

COLOURS = {
    "red": "#c8202a",
    "blue": "#1c56b8",
    "green": "#1d8040",
    "orange": "#f08018",
    "purple": "#7436a8",
    "yellow": "#f5ce1b",
    "black": "#141414",
}
SUBJECTS = [
    "monthly rainfall",
    "sales by region",
    "test scores",
    "training loss",
    "house prices",
    "energy use",
    "market share",
    "population growth",
    "response time",
    "daily visitors",
    "wind speed",
    "crop yield",
    "annual revenue",
    "accuracy",
    "temperature",
    "memory usage",
    "survey results",
    "exports",
    "life expectancy",
    "river flow",
]
WORDS = [
    "home",
    "file",
    "edit",
    "view",
    "help",
    "search",
    "settings",
    "account",
    "name",
    "date",
    "status",
    "total",
    "report",
    "open",
    "save",
    "share",
    "order",
    "price",
    "item",
    "user",
    "list",
    "value",
    "result",
    "project",
    "update",
    "message",
    "table",
    "page",
    "new",
    "the",
    "of",
    "and",
    "for",
    "with",
    "is",
    "to",
    "in",
]
NOTICES = [
    "No Parking",
    "Exit",
    "Keep Out",
    "Slow Down",
    "Open",
    "Closed",
    "Wet Floor",
    "For Sale",
    "One Way",
    "Danger",
    "Welcome",
    "No Smoking",
    "Road Closed",
    "Fire Door",
    "Staff Only",
    "Detour",
    "Caution",
    "Private Road",
    "Entrance",
    "Quiet Please",
]
SYMBOLS = {  # that DejaVu Sans has
    "an umbrella": "☂",
    "the sun": "☀",
    "a star": "★",
    "a heart": "♥",
    "an airplane": "✈",
    "a telephone": "☎",
    "a pair of scissors": "✂",
    "an anchor": "⚓",
    "a snowman": "☃",
    "a flower": "✿",
    "a cup": "☕",
    "an envelope": "✉",
    "a cat's face": "🐱",
    "a monkey's face": "🐵",
    "a smiling face": "☺",
    "a cloud": "☁",
    "a snowflake": "❄",
    "a gear": "⚙",
}
CODE = [
    "def {0}({1}, {2}):",
    "    {0} = {1}.get('{2}')",
    "    return {0} + {1}",
    "import {0}",
    "for {0} in {1}:",
    "    if {0} > 10:",
    "        print({0}, {1})",
    "class {0}:",
    "const {0} = {1}({2});",
    "}}",
    "# {0} {1} {2}",
    "",
]
SHELL = [
    "$ ls {0}/{1}",
    "$ git {0} --{1}",
    "{0}.txt  {1}.py  {2}",
    "[INFO] {0} {1} {2} ... ok",
    "error: {0} {1}",
]
TEXT_COLOURS = "#569cd6", "#ce9178", "#6a9955", "#c586c0"


def draw_pictures(count: int, photos: TrainingPhotos) -> list[Picture]:
    """So many pictures, always the same ones. Some are made from the training photos."""
    of_photos = [partial(kind, photos=photos) for kind in (_sign, _sketch)]
    kinds: list[Callable[[Random], Picture]] = [_chart, _screen, *of_photos, _chart, _screen, _symbol]
    kinds += [_chart, _screen, *of_photos, _diagram, _page]
    return [kind(Random(number)) for number, kind in enumerate(islice(cycle(kinds), count))]


def _chart(random: Random) -> Picture:
    figure = Figure((random.uniform(5, 8), random.uniform(3.5, 5)), layout="tight")
    axes = figure.add_subplot(facecolor=random.choice(["white", "white", "#eaeaf2"]))
    names = random.sample(list(COLOURS), random.choice([1, 1, 2, 3]))
    plot = random.choice([_bars, _bars, _lines, _lines, _pie, _points, _histogram, _heat_map])
    kind, marks = plot(axes, np.random.default_rng(random.getrandbits(32)), names)
    captions = [f"A {kind} with {marks}.", f"A {kind} with {marks} on a light background."]
    if random.random() < 0.5:
        return _rendered(figure), [*captions, f"A {kind} that has {marks}."]
    subject = random.choice(SUBJECTS)
    axes.set_title(subject.capitalize(), fontsize=random.randint(15, 20))
    return _rendered(figure), [f"A {kind} of {subject}.", f"A {kind} of {subject} with {marks}.", captions[0]]


def _bars(axes: Any, numbers: np.random.Generator, colours: list[str]) -> tuple[str, str]:
    count, width = numbers.integers(4, 12), 0.8 / len(colours)
    draw = axes.barh if numbers.random() < 0.3 else axes.bar
    for place, name in enumerate(colours):
        draw(np.arange(count) + place * width, numbers.uniform(5, 90, count), width, color=COLOURS[name])
    return "bar chart", f"{_listed(colours)} bars"


def _lines(axes: Any, numbers: np.random.Generator, colours: list[str]) -> tuple[str, str]:
    count, marker = numbers.choice([8, 20, 150]), numbers.choice(["", "", "."])
    for name in colours:
        values = numbers.normal(numbers.normal(), 1, count).cumsum()
        axes.plot(values, color=COLOURS[name], marker=marker, label=numbers.choice(WORDS))
    axes.grid(numbers.random() < 0.5)
    axes.legend()
    return "line graph", f"{_listed(colours)} lines" if colours[1:] else f"one {colours[0]} line"


def _pie(axes: Any, numbers: np.random.Generator, _: list[str]) -> tuple[str, str]:
    count = numbers.integers(4, 9)
    axes.pie(numbers.uniform(1, 9, count), labels=numbers.choice(WORDS, count), autopct="%d%%")
    return "pie chart", "several colored slices"


def _points(axes: Any, numbers: np.random.Generator, colours: list[str]) -> tuple[str, str]:
    for name in colours:
        axes.scatter(*numbers.normal(numbers.normal(0, 2, (2, 1)), 1, (2, 60)), s=18, color=COLOURS[name])
    return "scatter plot", f"{_listed(colours)} dots"


def _histogram(axes: Any, numbers: np.random.Generator, colours: list[str]) -> tuple[str, str]:
    axes.hist(numbers.gamma(numbers.uniform(2, 20), size=900), 30, color=COLOURS[colours[0]])
    return "histogram", f"{colours[0]} bars"


def _heat_map(axes: Any, numbers: np.random.Generator, _: list[str]) -> tuple[str, str]:
    cells = axes.imshow(
        numbers.random(numbers.integers(5, 14, 2)), numbers.choice(["viridis", "Blues", "hot"])
    )
    axes.figure.colorbar(cells)
    return "heat map", "a grid of colored squares"


def _rendered(figure: Figure) -> Image.Image:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _screen(random: Random) -> Picture:
    """A window with a title bar, which shows code, a terminal, a table, a form or a web page."""
    show = random.choice([_code, _terminal, _table, _form, _web_page, _web_page])
    is_dark = random.random() < (0.8 if show in (_code, _terminal) else 0.2)
    paper, ink = ("#1e1f24", "#dcdcdc") if is_dark else (random.choice(["white", "#f3f3f3"]), "#222222")
    picture = Image.new("RGB", (random.randint(700, 1100), random.randint(500, 750)), paper)
    draw = ImageDraw.Draw(picture)
    bar = random.choice([*COLOURS.values(), "#555555", "#888888", "#888888"])
    draw.rectangle((0, 0, picture.width, 36), bar)
    draw.text((14, 9), _words(random, 6).title().replace(" ", "    "), "white", _font(14))
    what, detail = show(draw, picture.size, ink, random)
    shade = "dark" if is_dark else "light"
    endings = "", f" with {detail}", f" with {detail} on a {shade} background"
    return picture, [f"A screenshot of {what}{ending}." for ending in endings]


def _code(draw: Any, size: tuple[int, int], ink: str, random: Random) -> tuple[str, str]:
    for number, top in enumerate(range(50, size[1], 21), 1):
        line = random.choice(CODE).format(*random.sample(WORDS, 3))
        draw.text((10, top), f"{number:3}", "gray", _font(15, "SansMono"))
        draw.text((60, top), line, random.choice([ink, *TEXT_COLOURS]), _font(15, "SansMono"))
    return "a code editor", "lines of code"


def _terminal(draw: Any, size: tuple[int, int], ink: str, random: Random) -> tuple[str, str]:
    for top in range(46, int(size[1] * random.uniform(0.5, 1)), 20):
        line = (
            f"{random.choice(SHELL).format(*random.sample(WORDS, 3))} {_words(random, random.randint(0, 9))}"
        )
        draw.text((8, top), line, random.choice([ink, ink, "#2fb344"]), _font(15, "SansMono"))
    return "a terminal window", "lines of text"


def _table(draw: Any, size: tuple[int, int], ink: str, random: Random) -> tuple[str, str]:
    width, height = random.randint(90, 170), random.randint(24, 44)
    for top in range(60, size[1], height):
        for left in range(10, size[0], width):
            text = _words(random, 1) if top == 60 or left == 10 else f"{random.uniform(0, 999):.1f}"
            draw.rectangle((left, top, left + width, top + height), outline="#aaaaaa")
            draw.text((left + 6, top + 4), text, ink, _font(14))
    return "a table", "rows and columns of numbers"


def _form(draw: Any, size: tuple[int, int], ink: str, random: Random) -> tuple[str, str]:
    left = random.randint(30, 200)
    for top in range(70, size[1] - 130, random.randint(50, 80)):
        draw.text((left, top + 6), _words(random, 2).capitalize(), ink, _font(16))
        draw.rounded_rectangle((left + 170, top, size[0] - 60, top + 32), 4, outline="gray")
    for right, label in ((size[0] - 60, "OK"), (size[0] - 200, "Cancel")):
        draw.rounded_rectangle((right - 120, size[1] - 70, right, size[1] - 32), 6, COLOURS["blue"])
        draw.text((right - 60, size[1] - 51), label, "white", _font(16), "mm")
    return "a program window", "text fields and buttons"


def _web_page(draw: Any, size: tuple[int, int], ink: str, random: Random) -> tuple[str, str]:
    left, subject = random.choice([30, 220]), random.choice(SUBJECTS)
    for top in range(70, size[1] * (left > 30), 30):
        draw.text((16, top), _words(random, 2).title(), "#3b78d8", _font(14))
    draw.text((left, 60), subject.capitalize(), ink, _font(random.randint(30, 40), "Sans-Bold"))
    top = 130
    while top < size[1]:
        if random.random() < 0.1:
            colour = random.choice(list(COLOURS.values()))
            draw.rounded_rectangle((left, top, left + random.randint(120, 500), top + 70), 8, colour)
            top += 80
        draw.text((left, top), _words(random, random.randint(8, 16)), ink, _font(15))
        top += random.choice([22, 22, 22, 44])
    return "a web page", random.choice(["a menu and text", f"text about {subject}"])


def _page(random: Random) -> Picture:
    picture = Image.new("RGB", (620, 840), random.choice(["white", "#f4eedd", "#e4e4e4"]))
    draw, subject = ImageDraw.Draw(picture), random.choice(SUBJECTS)
    draw.text((310, 70), subject.title(), "black", _font(32, "Serif-Bold"), "mm")
    for top in range(130, 780, random.randint(20, 28)):
        draw.text((50, top), _words(random, random.choice([0, 12, 12, 12, 12])), "black", _font(14, "Serif"))
    return picture, ["A page of printed text.", f"A page of printed text about {subject}."]


def _diagram(random: Random) -> Picture:
    picture = Image.new("RGB", (800, 560), "white")
    draw = ImageDraw.Draw(picture)
    places = sorted(random.sample([(x, y) for x in range(110, 800, 195) for y in range(70, 560, 140)], 7))
    for start, end in pairwise(places):
        draw.line((start, end), "#444444", 2)
        draw.regular_polygon((*np.add(start, end) / 2, 9), 3, random.randrange(120), "#444444")
    for x, y in places:
        fill = random.choice(["#dbe8fb", "#d7ecd4", "#fff0c8", "white"])
        draw.rounded_rectangle((x - 65, y - 28, x + 65, y + 28), random.choice([0, 10]), fill, "#444444", 2)
        draw.text((x, y), _words(random, 1).title(), "black", _font(17), "mm")
    return picture, ["A diagram of boxes connected by arrows.", "A diagram with labeled boxes and arrows."]


def _sign(random: Random, photos: TrainingPhotos) -> Picture:
    """A notice, on white or before a blurred photo."""
    picture = random.choice(photos)()[0].resize((8, 6)).resize((640, 480), Image.Resampling.BICUBIC)
    draw, colour, notice = ImageDraw.Draw(picture), random.choice(list(COLOURS)), random.choice(NOTICES)
    if random.random() < 0.4:
        draw.rectangle((0, 0, 640, 480), "white")
    else:
        draw.rectangle((310, 240, 330, 480), "#777777")
    ink = "black" if colour in ("yellow", "orange") else "white"
    is_round = random.random() < 0.3
    box = (130, 30, 510, 410) if is_round else (random.randint(60, 130), 80, random.randint(510, 580), 350)
    draw.rounded_rectangle(box, 190 if is_round else 20, COLOURS[colour], ink, 8)
    text = random.choice([notice, notice.upper()]).replace(" ", "\n")
    draw.multiline_text((320, 218), text, ink, _font(56, "Sans-Bold"), "mm", align="center")
    sign = f"{'An' if colour == 'orange' else 'A'} {colour} sign"
    captions = [f"{sign} that says {notice}.", f"{sign} with {ink} letters that says {notice}."]
    return picture.rotate(random.uniform(-4, 4), Image.Resampling.BICUBIC, fillcolor="white"), captions


def _symbol(random: Random) -> Picture:
    thing, colour = random.choice(list(SYMBOLS)), random.choice(list(COLOURS))
    picture = Image.new("RGB", (512, 512), "white")
    font = _font(random.randint(280, 400))
    ImageDraw.Draw(picture).text((256, 256), SYMBOLS[thing], COLOURS[colour], font, "mm")
    endings = " on a white background", f" in {colour}", f" in {colour} on a white background"
    return picture, [f"A drawing of {thing}{ending}." for ending in endings]


def _sketch(random: Random, photos: TrainingPhotos) -> Picture:
    """A training photo in pencil lines, or in flat colours with outlines."""
    photo, caption = random.choice(photos)()
    photo = ImageOps.contain(photo, (512, 512)).filter(ImageFilter.MedianFilter(5))
    grey = photo.convert("L")
    lines = ImageChops.subtract(grey.filter(ImageFilter.GaussianBlur(3)), grey)
    picture, kind = lines.point(lambda value: 255 - 14 * max(0, value - 2)).convert("RGB"), "black and white"
    if random.random() < 0.5:
        flat = photo.filter(ImageFilter.MedianFilter(13)).quantize(7).convert("RGB")
        picture, kind = ImageChops.multiply(flat.point(lambda value: 90 + value), picture), "colored"
    return picture, [f"A drawing of {caption}.", f"A {kind} drawing of {caption}."]


def _words(random: Random, count: int) -> str:
    return " ".join(random.choices(WORDS, k=count))


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


@cache
def _font(size: int, style: str = "Sans") -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"DejaVu{style}.ttf"), size)
