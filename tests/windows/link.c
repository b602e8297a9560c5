/* One link in a chain of DLLs: it exports GIVES, and imports NEEDS. */
#ifdef NEEDS
__declspec(dllimport) int NEEDS(void);
__declspec(dllexport) int GIVES(void) { return NEEDS(); }
#else
__declspec(dllexport) int GIVES(void) { return 0; }
#endif
