"""The files that evaluation and the report read and write."""

LOG = "log.jsonl"
PREDICTIONS = "predictions.parquet"
VARIATIONS = "variations.parquet"
REQUEST = "request.json"
RESULTS = "results.json"
METRICS_FILE = "metrics.json"
SCORES = "scores.parquet"
REPORT = "report.html"
TABLES = "tables"

SHUFFLED = "shuffled"  # the variation with the regions in another order; the others are named SIGNAL=LEVEL
