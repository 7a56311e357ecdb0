"""A user's corrections, which are applied each time that the annotations are made.

Changed and dropped captions belong to the corpus stage, and changed labels to the last step of the annotate
stage. So a corrected label reads, tags and labels nothing again. Changed boxes belong to the stage that holds
them: the corpus stage for markup, and otherwise the ground stage.
"""
