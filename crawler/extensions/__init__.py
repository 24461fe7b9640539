"""Features that the engine knows only through `Extension`."""
