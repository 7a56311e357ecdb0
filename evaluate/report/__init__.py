"""The report: one offline HTML file, and its tables in other formats."""
