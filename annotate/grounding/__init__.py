"""From located phrases to the entities, boxes and chunks that a pointer model learns from."""
