/* One link in a chain of DLLs: it exports GIVES, and imports NEEDS. */
#ifdef NEEDS
__declspec(dllimport) int NEEDS(void);
__declspec(dllexport) int GIVES(void) { return NEEDS(); }
#else
__declspec(dllexport) int GIVES(void) { return 0; }
#endif

#ifdef FAILS_TO_START
int __stdcall DllMain(void* module, unsigned long why, void* reserved) {
  (void)module, (void)why, (void)reserved;
  return 0;
}
#endif
