"""A user's corrections, which are applied each time that the annotations are made.

Changed and dropped captions belong to the corpus stage, and changed labels to the last step of the annotate
stage. So a corrected label reads, tags and labels nothing again.
"""
