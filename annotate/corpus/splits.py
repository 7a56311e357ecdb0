"""Which split each photo belongs to, and telling apart photos of several splits that share a name."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache

from capsteer.annotate.corpus.lists import SplitList, listed_photos, lists_among
from capsteer.annotate.corpus.sources import FolderFacts
from capsteer.annotate.records import Caption, Notes, names_of, split_of_file, split_of_folders
from capsteer.annotate.settings import CorpusSettings, SplitSource
from capsteer.annotate.tables.caption_file import corpus_encoding
from capsteer.common.errors import UserError, some_of
from capsteer.common.photo_names import photo_name
from capsteer.common.settings import FEWEST_IN_A_SPLIT, SPLITS, Split

HASH = "a hash of each photo's id (80 % train, 10 % val, 10 % test)"
FEWEST_TO_DIVIDE = 8  # photos: ten, of which the data may have held out two itself
QUALIFIER_DIGITS = 12  # of its digest, which tell a packed photo from another of the same name


@dataclass(frozen=True)
class _Claims:
    """What one source of splits says: pairs of an image id and a split."""

    source: SplitSource
    description: str
    pairs: Sequence[tuple[str, Split]]

    @property
    def holds_out(self) -> bool:
        return any(split != "train" for _, split in self.pairs)


def choose_splits(
    by_file: Sequence[Sequence[Caption]],
    lists: Mapping[Split, SplitList],
    facts: FolderFacts,
    settings: CorpusSettings,
    notes: Notes,
) -> tuple[dict[str, Split], str]:
    """Splits by image id, and a description of their source. Photos that a training list omits have none."""
    captions = [caption for of_file in by_file for caption in of_file]
    photos = dict.fromkeys(caption.image_id for caption in captions if caption.file)
    usable = {c.image_id for c in captions if not c.left_out and any(map(str.isalnum, c.text))}
    offered = list(_claims(by_file, facts))
    if notes.found_split_column:  # one that says only "train" may as well hold a class
        offered = [claims for claims in offered if claims.holds_out]
        if offered and offered[0].source == "column":
            offered[0] = replace(offered[0], description=f"the column {notes.found_split_column}")
    wanted = settings.split_from
    if not lists and facts.lists and (wanted == "lists" or (wanted == "auto" and not offered)):
        lists = lists_among(
            facts.lists, names_of(captions), corpus_encoding(settings.encoding), settings.list_names
        )
    if lists and wanted in ("auto", "lists"):
        pairs = list(listed_photos(names_of(captions), lists, notes, settings.list_names))
        names = dict.fromkeys(listed.path.name for listed in lists.values())
        offered.insert(0, _Claims("lists", f"the lists in {', '.join(names)}", pairs))

    chosen = next((claims for claims in offered if wanted in ("auto", claims.source)), None)
    if not chosen:
        if wanted not in ("auto", "hash"):
            raise UserError(f"corpus.split_from is '{wanted}', but that gives no splits here. Leave it out.")
        reason = "as corpus.split_from asks" if wanted == "hash" else "since the data gives no held-out split"
        return _hashed(photos, SPLITS[1:], usable if settings.fill_splits else set()), f"{HASH}, {reason}"

    stated = _settle(chosen.pairs, notes)
    if chosen.source == "column":
        _check_all_have_one(captions, stated)
    is_complete = chosen.source == "lists" and "train" in lists
    splits = stated if is_complete else {image_id: stated.get(image_id, "train") for image_id in photos}
    for other in offered:
        if other is not chosen and wanted == "auto":
            _name_conflict(chosen, other, splits, stated, notes)
    if settings.fill_splits:
        return _filled(splits, chosen.description, usable)
    return splits, chosen.description


def hashed_split(image_id: str) -> Split:
    """A photo's split, in shares of 80/10/10. Only its id counts, so new photos never move old ones."""
    tenth = _hash(image_id) % 10
    if tenth == 0:
        return "test"
    return "val" if tenth == 1 else "train"


def _hash(image_id: str) -> int:
    return int.from_bytes(hashlib.sha256(image_id.encode()).digest()[:8])


def _hashed(photos: Iterable[str], held_out: Sequence[Split], usable: Set[str]) -> dict[str, Split]:
    """The photos divided by their hash into training and the `held_out` splits.

    Among few photos, chance may leave a split without the two that it needs of those with `usable` captions.
    It then takes them from the largest split.
    """
    splits: dict[str, Split] = {
        photo: split if (split := hashed_split(photo)) in held_out else "train" for photo in photos
    }
    counted = [photo for photo in splits if photo in usable]
    sizes = Counter(splits[photo] for photo in counted)
    for split in (*held_out, "train") if len(counted) >= FEWEST_TO_DIVIDE else ():
        while sizes[split] < FEWEST_IN_A_SPLIT:
            [(largest, _)] = sizes.most_common(1)
            splits[min((photo for photo in counted if splits[photo] == largest), key=_hash)] = split
            sizes.update({split: 1, largest: -1})
    return splits


def _claims(by_file: Sequence[Sequence[Caption]], facts: FolderFacts) -> Iterator[_Claims]:
    """What the data itself says about its splits, the surest source first.

    Names that only say "train" hold nothing out, and so leave the splits to a later source.
    """
    file_splits = list(zip(by_file, map(split_of_file, facts.files), strict=True))
    if any(caption.split for captions in by_file for caption in captions):
        pairs = [(c.image_id, s) for captions, own in file_splits for c in captions if (s := c.split or own)]
        yield _Claims("column", "the captions' split column or keys", pairs)

    files = {caption.image_id: caption.file for captions in by_file for caption in captions if caption.file}
    of_files = [
        (image_id, split)
        for captions, split in file_splits
        if split
        for image_id in dict.fromkeys(caption.image_id for caption in captions)
    ]
    in_folders = []
    for folder, split in facts.split_folders.items():
        known = _with_bare_names(facts.photos_in(folder))
        in_folders += [(image_id, split) for image_id, file in files.items() if file in known]
    by_name = (
        _Claims("files", f"the names of {some_of(facts.files, 3)}", of_files),
        _Claims("prefix", "the folders in the photos' names", _by_prefix(files)),
        _Claims("folders", f"the photo folders {some_of(facts.split_folders)}", in_folders),
    )
    yield from (claims for claims in by_name if claims.holds_out)


def _by_prefix(files: Mapping[str, str]) -> list[tuple[str, Split]]:
    """The splits that the folders in the photos' own names give. An address gives none."""
    split_of = cache(split_of_folders)
    pairs = [
        (image_id, split)
        for image_id, file in files.items()
        if "/" in file and "://" not in file and (split := split_of(file.rpartition("/")[0]))
    ]
    # A folder that all absolute paths share, such as /home/dev, is no split.
    is_shared = len({split for _, split in pairs}) == 1 and len(pairs) == len(files)
    return [] if is_shared and all(file[0] == "/" or file[1:2] == ":" for file in files.values()) else pairs


def _with_bare_names(names: Set[str]) -> Set[str]:
    """The names, each also without its suffix, as a caption file may write it."""
    return names | {name.rpartition(".")[0] for name in names}


def _settle(claims: Iterable[tuple[str, Split]], notes: Notes) -> dict[str, Split]:
    """One split for each photo. Of two, the later one wins, so that nothing held out is trained on."""
    splits: dict[str, Split] = {}
    disputed = {}
    for image_id, split in claims:
        if splits.setdefault(image_id, split) != split:
            first, last = sorted((split, splits[image_id]), key=SPLITS.index)
            splits[image_id] = last
            disputed[image_id] = f"{image_id} ({first} and {last})"
    if disputed:
        notes.warn(f"Photos in two splits are kept in the later one only: {some_of(disputed.values())}.")
    return splits


def _check_all_have_one(captions: Sequence[Caption], splits: Mapping[str, Split]) -> None:
    for caption in captions:
        if caption.image_id not in splits:
            raise UserError(f"{caption.place}: {caption.image_id} has no split. Give it train, val or test.")


def _name_conflict(
    chosen: _Claims, other: _Claims, splits: Mapping[str, Split], stated: Mapping[str, Split], notes: Notes
) -> None:
    """Say where another source disagrees. Refuse to train on its held-out photos merely by default.

    A file of validation photos is let pass, because Karpathy's lists for COCO train on most of val2014.
    """
    differing = {photo: split for photo, split in other.pairs if splits.get(photo, split) != split}
    if not differing:
        return
    held_out = ("val", "test") if other.source == "column" else ("test",)
    leaked = [photo for photo, split in differing.items() if split in held_out and photo not in stated]
    example = (leaked or list(differing))[0]
    conflict = (
        f"The splits from {chosen.description} and from {other.description} differ for {len(differing):,} "
        f"photos: {example} is {splits[example]} by the first, and {differing[example]} by the second."
    )
    if leaked:
        raise UserError(f"{conflict} Choose with --set corpus.split_from={chosen.source} or ={other.source}.")
    notes.remark(f"{conflict} The first is used; corpus.split_from={other.source} would use the second.")


def _filled(splits: Mapping[str, Split], description: str, usable: Set[str]) -> tuple[dict[str, Split], str]:
    """The splits, in which one that is empty takes a tenth of the training photos, and their description."""
    lacking = [split for split in SPLITS[1:] if split not in splits.values()]
    hashed = _hashed((photo for photo, split in splits.items() if split == "train"), lacking, usable)
    moved = {photo: split for photo, split in hashed.items() if split in lacking}
    if moved:
        description += f", with {' and '.join(lacking)} taken from the training photos by a hash"
    return {**splits, **moved}, description


def separate_namesakes(
    by_file: Sequence[Sequence[Caption]], facts: FolderFacts, photo_folders: Sequence[str]
) -> None:
    """Change the captions of each caption file so that one id means one photo.

    A photo that lies beside its caption file, or in its split's folder, gets that folder before its name.
    Ids that then stand for several photos get a prefix too; all other ids stay as they are.
    """
    is_packed = any(caption.packed for captions in by_file for caption in captions)
    if not (len(by_file) > 1 or facts.photos or is_packed):
        return
    known = _with_bare_names(facts.photos)
    names_repeat = _names_repeat(facts)
    prefixed: list[tuple[Caption, str]] = []  # each caption, and what would tell its photo from a namesake
    for index, captions in enumerate(by_file):
        path = facts.files[index]
        home = facts.homes[index] if facts.homes else "."
        file_split = split_of_file(path)
        folders = [photo_name(f"{home}/{name}/").replace("/./", "/") for name in (".", *photo_folders)]
        for caption in captions:
            split = caption.split or file_split
            prefix: str = split or ""
            if caption.file and not caption.packed:
                folder = _split_folder(caption.file, split, facts, known, names_repeat)
                if home != ".":
                    # By Hugging Face's convention, the names in a metadata file start from its folder.
                    otherwise = folders[0] if "/metadata." in path else folder
                    folder = next((each for each in folders if each + caption.file in known), otherwise)
                caption.file = folder + caption.file
                prefix = folder.rstrip("/") or prefix
            prefixed.append((caption, prefix))
    _prefix_clashes(prefixed)
    if is_packed:
        _prefix_clashes([(c, c.packed.digest[:QUALIFIER_DIGITS] if c.packed else "") for c, _ in prefixed])


def _split_folder(file: str, split: str | None, facts: FolderFacts, known: Set[str], always: bool) -> str:
    """The folder of a caption's split, with a slash, if another split's folder has a photo of that name.

    Unless `always` is set, its own must have one too: splits may well be drawn across the folders.
    """
    if not facts.split_folders:
        return ""
    holders = [name for name in facts.split_folders if f"{name}/{file}" in known]
    own = [name for name, its in facts.split_folders.items() if its == split]
    if all(name in own for name in holders):
        return ""
    return next((f"{name}/" for name in (*holders, *(own if always else ())) if name in own), "")


def _names_repeat(facts: FolderFacts) -> bool:
    """Whether the splits' folders count their photos apart: most names of one are in another too."""
    inside = sorted(filter(None, map(facts.photos_in, facts.split_folders)), key=len)
    return len(inside) > 1 and 2 * len(inside[0] & inside[-1]) >= len(inside[0])


def _prefix_clashes(prefixed: Sequence[tuple[Caption, str]]) -> None:
    """Put each caption's prefix before its id, if that stands for several photos."""
    first: dict[str, str] = {}
    clashing = set()
    for caption, _ in prefixed:
        photo = caption.packed.digest if caption.packed else caption.file
        if photo and first.setdefault(caption.image_id, photo) != photo:
            clashing.add(caption.image_id)
    for caption, prefix in prefixed:
        if caption.image_id in clashing and prefix:
            caption.image_id = f"{prefix}/{caption.image_id}"
