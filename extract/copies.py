"""Finding photos that are copies of each other, though one was resized or compressed again, and blank ones.

Copies have nearly the same thumbnail. To find them without comparing all pairs, the photos are sorted by a
random hash of their thumbnails' edges, and each is compared with the next few; that is done several times.
So time grows as B log B, and memory as B. The constants were chosen on COCO's training photos, and
on aerial photos, whose fields are much alike.

Shapes: B photos, P pairs.
"""

import numpy as np

from capsteer.extract.embeddings import THUMBNAIL_SIDE, Embeddings

BLANK_CONTRAST = 12  # of 255
SORTINGS, NEIGHBOURS = 12, 4
HASH_BITS = 64
MOST_BITS = 12  # in which the hashes of copies differ
MOST_DIFFERENCE = 10  # of 255, in any cell of two copies' thumbnails
LEAST_COSINE = 0.85  # of their embeddings, which tell apart pages of different text
AT_ONCE = 2_000  # photos or pairs


def find_blank(photos: Embeddings) -> np.ndarray:
    """Whether each photo is of one colour."""
    return photos.contrasts <= BLANK_CONTRAST


def find_copies(photos: Embeddings) -> list[list[int]]:
    """The rows of each group of copies. Blank photos are in none."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = len(photos.vectors)
    pairs = _candidates(photos.thumbnails)
    pairs = pairs[~find_blank(photos)[pairs].any(1)]
    pairs = pairs[np.concatenate([_are_copies(photos, *part.T) for part in _parts(pairs)])]
    _, groups = connected_components(
        coo_array((np.ones(len(pairs)), pairs.T), (count, count)), directed=False
    )
    found: dict[int, list[int]] = {}
    for row in np.unique(pairs).tolist():
        found.setdefault(groups[row], []).append(row)
    return list(found.values())


def _candidates(thumbnails: np.ndarray) -> np.ndarray:
    """The pairs (P, 2) that are neighbours in some sorting, and whose hashes are alike."""
    planes = np.random.default_rng(0).standard_normal(
        (_edges(thumbnails[:1]).shape[1], SORTINGS * HASH_BITS), np.float32
    )
    bits = np.concatenate([np.packbits(_edges(part) @ planes > 0, 1) for part in _parts(thumbnails)])
    pairs = []
    for hashes in np.split(bits, SORTINGS, 1):
        order = np.lexsort(hashes.T)
        for step in range(1, NEIGHBOURS + 1):
            first, second = order[:-step], order[step:]
            is_alike = np.unpackbits(hashes[first] ^ hashes[second], 1).sum(1) <= MOST_BITS
            pairs.append(np.sort(np.stack([first, second], 1)[is_alike]))
    return np.unique(np.concatenate(pairs), axis=0)


def _edges(thumbnails: np.ndarray) -> np.ndarray:
    """The differences between neighbouring cells. Unlike colours, those of two photos are uncorrelated."""
    cells = thumbnails.astype(np.float32).reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3).sum(3)
    return np.hstack([np.diff(cells, axis=axis).reshape(len(cells), -1) for axis in (1, 2)])


def _are_copies(photos: Embeddings, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    difference = np.abs(photos.thumbnails[first] - photos.thumbnails[second]).max(1)
    cosines = (photos.vectors[first].astype(np.float32) * photos.vectors[second]).sum(1)
    return (difference <= MOST_DIFFERENCE) & (cosines >= LEAST_COSINE)


def _parts(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(AT_ONCE, len(rows), AT_ONCE))
