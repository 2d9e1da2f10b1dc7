"""AV1 film grain: sums over the noise that was removed, the parameters that imitate it, and the table's text."""
