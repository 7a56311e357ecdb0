"""The names of the files in a feature store.

They have a module of their own, which imports nothing, because a cached command names them in its keys.
"""

EXTRACTOR = "extractor.json"  # how the features were made
INDEX = "index.parquet"  # where in the shards each photo's features lie
REGIONS = "regions.parquet"  # each photo's boxes, labels and scores
LABELS = "labels.json"  # the names of the classes that the labels number
