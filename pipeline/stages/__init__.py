"""The stage graph: what each stage reads, and the plain function that does its work."""
