"""Reading and writing files: text, tables, atomic writes, locks and downloads."""
