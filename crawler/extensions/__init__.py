"""Features that the engine knows only as an `Extension`. Each is imported when a run needs it."""
