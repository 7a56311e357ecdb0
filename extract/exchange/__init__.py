"""Other projects' feature files: importing and exporting them."""
