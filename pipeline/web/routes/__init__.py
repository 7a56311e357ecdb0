"""The routes of the JSON API. A route's docstring is its description in the OpenAPI schema."""
