"""Scenes composed from the public-domain and CC0 photos that scikit-image ships."""

from dataclasses import dataclass
from functools import cache
from random import Random

from PIL import Image, ImageDraw, ImageOps
from skimage import data

from capsteer.annotate.sample.captions import Entity, Scene

WIDTH, HEIGHT = 320, 240


@dataclass(frozen=True)
class Thing:
    """An object that is cut out of one of scikit-image's photos, with its entity type and its verb."""

    photo: str
    crop: tuple[int, int, int, int]
    kind: str
    verb: str


@dataclass(frozen=True)
class Ground:
    """A background from one of scikit-image's photos, with the words for it. A tint colours a grey one."""

    photo: str
    adjective: str
    preposition: str
    tint: str | None = None


THINGS = {
    "cat": Thing("chelsea", (80, 0, 380, 300), "animals", "sit"),
    "cup": Thing("coffee", (90, 0, 490, 400), "other", "sit"),
    "astronaut": Thing("astronaut", (20, 0, 420, 400), "people", "stand"),
    "rocket": Thing("rocket", (165, 107, 485, 427), "vehicles", "stand"),
    "photographer": Thing("camera", (0, 40, 440, 480), "people", "stand"),
}
GROUNDS = {
    "grass": Ground("grass", "green", "on", "#4f9a35"),
    "gravel": Ground("gravel", "gray", "on"),
    "wall": Ground("brick", "red", "by", "#b04a35"),
    "sky": Ground("hubble_deep_field", "dark", "under"),
}


def compose(random: Random) -> tuple[Image.Image, Scene]:
    """A random picture of a big thing and a small one side by side on a ground, and what it shows."""
    ground_noun = random.choice(list(GROUNDS))
    ground = GROUNDS[ground_noun]
    picture = _photo(ground.photo, ground.tint)
    left, top = random.randrange(picture.width - WIDTH), random.randrange(picture.height - HEIGHT)
    picture = picture.crop((left, top, left + WIDTH, top + HEIGHT))

    nouns = random.sample(list(THINGS), 2)
    big, small = random.randint(150, 180), random.randint(90, 110)
    lefts = [random.randint(0, 12), WIDTH - small - random.randint(0, 12)]
    mirrored = random.random() < 0.5
    entities = []
    for noun, adjective, size, left in zip(nouns, ("big", "small"), (big, small), lefts, strict=True):
        thing = THINGS[noun]
        if mirrored:
            left = WIDTH - left - size
        top = random.randint(0, HEIGHT - size)
        outline = Image.new("L", (size, size))
        ImageDraw.Draw(outline).rounded_rectangle((0, 0, size, size), size // 5, fill=255)
        picture.paste(_photo(thing.photo).crop(thing.crop).resize((size, size)), (left, top), outline)
        entities.append(Entity(noun, adjective, thing.kind, (left, top, left + size - 1, top + size - 1)))

    whole = Entity(ground_noun, ground.adjective, "scene", (0, 0, WIDTH - 1, HEIGHT - 1))
    return picture, Scene(entities[0], entities[1], whole, THINGS[nouns[0]].verb, ground.preposition)


@cache
def _photo(name: str, tint: str | None = None) -> Image.Image:
    photo = Image.fromarray(getattr(data, name)())
    return ImageOps.colorize(photo, "black", "white", tint) if tint else photo.convert("RGB")
