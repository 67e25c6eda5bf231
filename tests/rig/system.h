/* What the stand-ins ask of the system, for Linux and for MinGW. */
#ifdef _WIN32
#include <process.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
/* Declared here, as windows.h takes names that the stand-ins use. */
__declspec(dllimport) void Sleep(unsigned long), *GetModuleHandleA(const char *), *GetProcAddress(void *, const char *);
__declspec(dllimport) void *VirtualAlloc(void *, size_t, unsigned long, unsigned long);
__declspec(dllimport) int VirtualFree(void *, size_t, unsigned long);
#define st_mtim st_mtime
#define CLOSE_ON_EXEC "N"
#define pause() Sleep(-1)
#define dlopen(name, flags) GetModuleHandleA("nvcuda.dll")
#define dlsym GetProcAddress
#define MAP_FAILED NULL
#define mmap(at, size, ...) VirtualAlloc(at, size, 0x3000 /* reserve and commit */, 4 /* read and write */)
#define munmap(at, size) VirtualFree(at, 0, 0x8000 /* release */)
static inline int fnmatch(const char *pattern, const char *name, int flags) { /* `*` only; 0 on a match */
    if (*pattern == '*') return fnmatch(pattern + 1, name, flags) && (!*name || fnmatch(pattern, name + 1, flags));
    return *pattern != *name || (*name && fnmatch(pattern + 1, name + 1, flags));
}
#else
#include <dlfcn.h>
#include <fnmatch.h>
#include <sys/mman.h>
#include <unistd.h>
#define CLOSE_ON_EXEC "e"
#endif
