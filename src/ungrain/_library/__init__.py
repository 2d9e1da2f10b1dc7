"""Arrays and VapourSynth clips in and out of the engine."""
