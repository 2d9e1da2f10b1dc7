"""Where and how much to filter: the stages after the filter, which zones, tones and masks drive."""
