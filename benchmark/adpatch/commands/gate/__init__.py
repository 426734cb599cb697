"""The regression gate: reads two report folders, judges one against the other, and says why in Markdown."""
