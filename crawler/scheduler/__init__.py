"""Who may send, and when. Each rule has its state beside it, does no I/O and reads no clock."""
