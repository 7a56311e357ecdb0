"""The page of `capsteer serve`, and the JSON API behind it. Both only pass requests on to the Python API."""
