"""The ground stage in the graph, and the stages before it."""
