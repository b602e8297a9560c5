// Lavapipe, for builds with ASan. This library has no code: it needs lavapipe's, in which the
// loader then finds the driver's functions, and it is never unloaded.
//
// Lavapipe may never free a block that one of its globals points to. Once it was unloaded,
// LeakSanitizer would report that block, and could name no library for a suppression to match.
