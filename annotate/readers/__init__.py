"""Readers for caption files and split lists."""

from capsteer.annotate.readers.coco import read_coco
from capsteer.annotate.readers.flickr import read_flickr
from capsteer.annotate.readers.table import read_caption_table

READERS = {"coco": read_coco, "flickr": read_flickr, "table": read_caption_table}
